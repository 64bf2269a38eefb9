//! Rule 4: watch the directory with no filter and no timeout, and compare contents.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::{sync::Notify, time::Instant};

use super::{files, files::Contents};
use crate::{pki::Pair, settings::KeyNames};

const BACKUP_POLL: Duration = Duration::from_secs(10);
const SOLE_POLL: Duration = Duration::from_millis(500);

pub struct FileWatcher {
    directory: PathBuf,
    names: KeyNames,
    stirred: Arc<Notify>,
    /// The watch, and the inode it is on: a directory that is made again needs a new one.
    watch: Option<(RecommendedWatcher, u64)>,
    warned: bool,
    poll_at: Instant,
    last: Result<Option<Contents>, String>,
}

impl FileWatcher {
    pub fn new(directory: &Path, names: &KeyNames) -> Self {
        let (directory, names) = (directory.to_owned(), names.clone());
        Self {
            directory,
            names,
            stirred: Arc::default(),
            watch: None,
            warned: false,
            poll_at: Instant::now(),
            last: Ok(None),
        }
    }

    /// The next different contents: a pair, no files, or why they are no pair. It is safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Pair>, String> {
        loop {
            tokio::select! {
                () = self.stirred.notified() => {}
                // A directory that is deleted and made again can get the same inode, so each poll renews the watch.
                () = tokio::time::sleep_until(self.poll_at) => self.rewatch(),
            }
            let inode = std::fs::metadata(&self.directory)
                .map(|metadata| metadata.ino())
                .ok();
            if inode != self.watch.as_ref().map(|(_, inode)| *inode) {
                self.rewatch();
            }
            let contents = files::read(&self.directory, &self.names);
            let sure = self.watch.is_some() && matches!(contents, Ok(Some(_)));
            self.poll_at = Instant::now() + if sure { BACKUP_POLL } else { SOLE_POLL };
            if contents != self.last {
                self.last = contents;
                let Some([certs, key]) = self.last.as_ref()? else {
                    return Ok(None);
                };
                return Pair::from_pem(certs, key)
                    .map(Some)
                    .map_err(|error| format!("{}: {error}", self.directory.display()));
            }
        }
    }

    fn rewatch(&mut self) {
        let watcher = self.watch.take().map(|(watcher, _)| watcher);
        let Ok(metadata) = std::fs::metadata(&self.directory) else {
            return;
        };
        let stirred = self.stirred.clone();
        // The default mask includes opens, so our own reads would stir the watch.
        let config = Config::default().with_event_kinds(EventKindMask::CORE);
        let watcher = watcher.map_or_else(
            || RecommendedWatcher::new(move |_| stirred.notify_one(), config),
            Ok,
        );
        match watcher.and_then(|mut watcher| {
            watcher
                .watch(&self.directory, RecursiveMode::NonRecursive)
                .map(|()| watcher)
        }) {
            Ok(watcher) => self.watch = Some((watcher, metadata.ino())),
            Err(error) if !std::mem::replace(&mut self.warned, true) => tracing::warn!(
                "polling {} twice a second, since it cannot be watched ({error}): raise the node's fs.inotify limits",
                self.directory.display()
            ),
            Err(_) => {}
        }
    }
}
