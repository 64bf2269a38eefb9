//! The rule "Watch the directory": follow the files of a mounted Secret.
//!
//! Any inotify event in the directory, whatever file it names, makes it read the files and compare
//! their contents. A poll backs the watch up.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until},
};

use super::files::{self, PairFiles};
use crate::{pki::Pair, settings::KeyNames};

/// The time between polls while there are files and the watch works.
const SLOW_POLL: Duration = Duration::from_secs(10);
/// The time between polls otherwise.
const FAST_POLL: Duration = Duration::from_millis(500);

/// Follows the pair in one directory.
pub struct FileWatcher {
    directory: PathBuf,
    names: KeyNames,
    /// The watch notifies this at each event.
    changed: Arc<Notify>,
    watch: Option<DirectoryWatch>,
    has_warned: bool,
    poll_at: Instant,
    last_read: Result<Option<PairFiles>, String>,
}

struct DirectoryWatch {
    watcher: RecommendedWatcher,
    /// A directory that is deleted and made again needs a new watch.
    inode: u64,
}

impl FileWatcher {
    pub fn new(directory: &Path, names: &KeyNames) -> Self {
        Self {
            directory: directory.to_owned(),
            names: names.clone(),
            changed: Arc::default(),
            watch: None,
            has_warned: false,
            poll_at: Instant::now(),
            last_read: Ok(None),
        }
    }

    /// Waits for the contents to change. Returns the new pair, `None` if the files are gone, or why
    /// they are no pair. It is safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Pair>, String> {
        loop {
            let is_poll = tokio::select! {
                () = self.changed.notified() => false,
                () = sleep_until(self.poll_at) => true,
            };
            // A new directory can get the inode of the old one, so each poll renews the watch too.
            let watched_inode = self.watch.as_ref().map(|watch| watch.inode);
            if is_poll || self.inode() != watched_inode {
                self.renew_watch();
            }

            let contents = files::read(&self.directory, &self.names);
            let is_healthy = self.watch.is_some() && matches!(contents, Ok(Some(_)));
            let pause = if is_healthy { SLOW_POLL } else { FAST_POLL };
            self.poll_at = Instant::now() + pause;
            if contents != self.last_read {
                self.last_read = contents;
                return self.parse_last_read();
            }
        }
    }

    fn parse_last_read(&self) -> Result<Option<Pair>, String> {
        let Some(files) = self.last_read.as_ref()? else {
            return Ok(None);
        };
        match Pair::from_pem(&files.certs, &files.key) {
            Ok(pair) => Ok(Some(pair)),
            Err(error) => Err(format!("{}: {error}", self.directory.display())),
        }
    }

    fn inode(&self) -> Option<u64> {
        let metadata = fs::metadata(&self.directory).ok()?;
        Some(metadata.ino())
    }

    fn renew_watch(&mut self) {
        let existing = self.watch.take().map(|watch| watch.watcher);
        let Some(inode) = self.inode() else {
            return;
        };
        match self.start_watch(existing) {
            Ok(watcher) => self.watch = Some(DirectoryWatch { watcher, inode }),
            Err(error) if !self.has_warned => {
                tracing::warn!(
                    "polling {} twice a second, since it cannot be watched ({error}): \
                     raise the node's fs.inotify limits",
                    self.directory.display()
                );
                self.has_warned = true;
            }
            Err(_) => {}
        }
    }

    fn start_watch(
        &self,
        existing: Option<RecommendedWatcher>,
    ) -> notify::Result<RecommendedWatcher> {
        let mut watcher = match existing {
            Some(watcher) => watcher,
            None => {
                let changed = self.changed.clone();
                // The default mask includes opens, so our own reads would cause events.
                let config = Config::default().with_event_kinds(EventKindMask::CORE);
                RecommendedWatcher::new(move |_| changed.notify_one(), config)?
            }
        };
        watcher.watch(&self.directory, RecursiveMode::NonRecursive)?;
        Ok(watcher)
    }
}
