//! Reading a mounted Secret, and writing a directory the way the kubelet does.
//!
//! The kubelet puts each version of the files into a hidden directory of its own, and then moves
//! the link `..data` to it. Each visible file is a link through `..data`, so all change at once.

use std::{
    fs::{self, File, OpenOptions},
    io::{self, ErrorKind, Read, Write},
    os::unix::fs::{OpenOptionsExt, symlink},
    path::{Path, PathBuf},
};

use zeroize::Zeroizing;

use crate::{
    pki::{Cert, MAX_PEM, Pair, PkiError, certs_to_pem},
    settings::KeyNames,
};

/// The link to the directory of the current version.
const DATA_LINK: &str = "..data";
/// The start of the name of everything hidden that [`write`] makes.
const HIDDEN_PREFIX: &str = "..certkeel-";

/// The bytes of the certificate file and of the key file.
#[derive(PartialEq)]
pub struct PairFiles {
    pub certs: Zeroizing<Vec<u8>>,
    pub key: Zeroizing<Vec<u8>>,
}

/// Reads both files from one version. Returns `None` if either is missing.
pub fn read(directory: &Path, names: &KeyNames) -> Result<Option<PairFiles>, String> {
    loop {
        let version = current_version(directory);
        let read_file = |name: &str| {
            let describe = |error| format!("{}: {error}", directory.join(name).display());
            read_if_present(&version.join(name)).map_err(describe)
        };
        let certs = read_file(&names.cert);
        let key = read_file(&names.key);
        // The kubelet deletes a version right after it has moved the link away from it.
        if current_version(directory) != version {
            continue;
        }
        return match (certs?, key?) {
            (Some(certs), Some(key)) => Ok(Some(PairFiles { certs, key })),
            _ => Ok(None),
        };
    }
}

/// Replaces the certificate, the key and the CAs in one step.
pub fn write(
    directory: &Path,
    names: &KeyNames,
    pair: &Pair,
    cas: &[Cert],
    key_mode: u32,
) -> io::Result<()> {
    let result = write_new_version(directory, names, pair, cas, key_mode);
    // A write that has failed leaves something behind too.
    remove_unused_versions(directory);
    result
}

/// The directory that holds the files. Without a `..data` link, that is `directory` itself.
fn current_version(directory: &Path) -> PathBuf {
    match fs::read_link(directory.join(DATA_LINK)) {
        Ok(version) => directory.join(version),
        Err(_) => directory.to_owned(),
    }
}

fn read_if_present(path: &Path) -> io::Result<Option<Zeroizing<Vec<u8>>>> {
    match read_limited(path) {
        Ok(bytes) => Ok(Some(bytes)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

fn read_limited(path: &Path) -> io::Result<Zeroizing<Vec<u8>>> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if metadata.len() > MAX_PEM {
        return Err(io::Error::other(PkiError::TooLarge(metadata.len())));
    }
    // A buffer that had to grow would leave a copy of the key in freed memory.
    let capacity = metadata.len() as usize + 1;
    let mut bytes = Zeroizing::new(Vec::with_capacity(capacity));
    let file = File::open(path)?;
    file.take(MAX_PEM + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn write_new_version(
    directory: &Path,
    names: &KeyNames,
    pair: &Pair,
    cas: &[Cert],
    key_mode: u32,
) -> io::Result<()> {
    let version_name = new_hidden_name();
    let version = directory.join(&version_name);
    fs::create_dir_all(&version)?;
    let chain = certs_to_pem(pair.chain().certs());
    create_file(&version.join(&names.cert), &chain, 0o644)?;
    create_file(&version.join(&names.key), &pair.key().to_pem(), key_mode)?;
    create_file(&version.join(&names.ca), &certs_to_pem(cas), 0o644)?;

    set_link(directory, DATA_LINK, Path::new(&version_name))?;
    for name in [&names.cert, &names.key, &names.ca] {
        set_link(directory, name, &Path::new(DATA_LINK).join(name))?;
    }
    Ok(())
}

fn create_file(path: &Path, text: &str, mode: u32) -> io::Result<()> {
    let mut file = OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(mode)
        .open(path)?;
    file.write_all(text.as_bytes())
}

/// Makes `name` a link to `target`, with no moment at which it is missing.
fn set_link(directory: &Path, name: &str, target: &Path) -> io::Result<()> {
    let link = directory.join(name);
    if fs::read_link(&link).is_ok_and(|current| current == target) {
        return Ok(());
    }
    let temporary = directory.join(new_hidden_name());
    symlink(target, &temporary)?;
    fs::rename(&temporary, link)
}

fn new_hidden_name() -> String {
    format!("{HIDDEN_PREFIX}{:016x}", fastrand::u64(..))
}

fn remove_unused_versions(directory: &Path) {
    let in_use = current_version(directory);
    let Ok(entries) = fs::read_dir(directory) else {
        return;
    };
    for entry in entries.flatten() {
        let name = entry.file_name();
        let is_ours = name.to_string_lossy().starts_with(HIDDEN_PREFIX);
        if is_ours && entry.path() != in_use {
            // This also removes a temporary link. The next write tries again if it fails.
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;
    use crate::{pki::tests::ca, plan::rotation::tests::leaf};

    #[test]
    fn a_reader_never_sees_half_of_a_write_and_old_versions_go() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path();
        let names = KeyNames::default();
        let ca = ca();
        let pairs = [leaf(&ca), leaf(&ca)];
        assert!(read(path, &names).unwrap().is_none());

        write(path, &names, &pairs[0], &[], 0o600).unwrap();
        std::thread::scope(|scope| {
            let writer = scope.spawn(|| {
                for count in 0..300 {
                    write(path, &names, &pairs[count % 2], &[], 0o600).unwrap();
                }
            });
            while !writer.is_finished() {
                let files = read(path, &names).unwrap().unwrap();
                Pair::from_pem(&files.certs, &files.key).unwrap();
            }
        });

        // Three files, the link `..data` and one version.
        assert_eq!(fs::read_dir(path).unwrap().count(), 5);
        let key = fs::metadata(path.join("tls.key")).unwrap();
        assert_eq!(key.permissions().mode() & 0o777, 0o600);
    }
}
