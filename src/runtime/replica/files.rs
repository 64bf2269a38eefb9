//! Reading a mounted Secret, and writing a directory the way the kubelet does.

use std::{
    fs,
    fs::{File, OpenOptions},
    io,
    io::{ErrorKind, Read, Write},
    os::unix::fs::{OpenOptionsExt, symlink},
    path::Path,
};

use zeroize::Zeroizing;

use crate::{
    pki::{Cert, MAX_PEM, Pair, PkiError, certs_to_pem},
    settings::KeyNames,
};

/// The link that the kubelet moves to each new set of files.
const DATA: &str = "..data";

/// The raw certificate and key.
pub type Contents = [Zeroizing<Vec<u8>>; 2];

/// Reads both files from one snapshot. `Ok(None)` means that there are none.
pub fn read(directory: &Path, names: &KeyNames) -> Result<Option<Contents>, String> {
    let snapshot = |_| {
        fs::read_link(directory.join(DATA))
            .map_or_else(|_| directory.to_owned(), |link| directory.join(link))
    };
    let mut from = snapshot(());
    loop {
        let [certs, key] = [&names.cert, &names.key].map(|name| read_one(&from, directory, name));
        // The kubelet deletes a snapshot right after it has moved the link.
        let again = snapshot(());
        if again == from {
            return Ok(certs?.zip(key?).map(Into::into));
        }
        from = again;
    }
}

fn read_one(
    snapshot: &Path,
    directory: &Path,
    name: &str,
) -> Result<Option<Zeroizing<Vec<u8>>>, String> {
    let read = || {
        let path = snapshot.join(name);
        let metadata = fs::metadata(&path)?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        if metadata.len() > MAX_PEM {
            return Err(io::Error::other(PkiError::TooLarge(metadata.len())));
        }
        let mut bytes = Zeroizing::new(Vec::with_capacity(metadata.len() as usize + 1));
        File::open(path)?
            .take(MAX_PEM + 1)
            .read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    match read() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        bytes => bytes
            .map(Some)
            .map_err(|error| format!("{}: {error}", directory.join(name).display())),
    }
}

/// Replaces all three files in one step.
pub fn write(
    directory: &Path,
    names: &KeyNames,
    pair: &Pair,
    cas: &[Cert],
    key_mode: u32,
) -> io::Result<()> {
    let fresh = format!("..certkeel-{:016x}", fastrand::u64(..));
    let (certs, key, cas) = (
        certs_to_pem(pair.chain().certs()),
        pair.key().to_pem(),
        certs_to_pem(cas),
    );
    let files = [
        (&names.cert, &certs, 0o644),
        (&names.key, &*key, key_mode),
        (&names.ca, &cas, 0o644),
    ];
    let link = |target: &Path, name: &str| {
        let temporary = directory.join(format!("{fresh}-link"));
        symlink(target, &temporary).and_then(|()| fs::rename(&temporary, directory.join(name)))
    };
    let written = fs::create_dir_all(directory.join(&fresh)).and_then(|()| {
        for (name, text, mode) in files {
            let mut file = OpenOptions::new()
                .write(true)
                .create_new(true)
                .mode(mode)
                .open(directory.join(&fresh).join(name))?;
            file.write_all(text.as_bytes())?;
        }
        link(Path::new(&fresh), DATA)?;
        for (name, ..) in files {
            let target = Path::new(DATA).join(name);
            if !fs::read_link(directory.join(name)).is_ok_and(|present| present == target) {
                link(&target, name)?;
            }
        }
        Ok(())
    });
    let in_use = fs::read_link(directory.join(DATA)).unwrap_or_default();
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        if entry
            .file_name()
            .to_string_lossy()
            .starts_with("..certkeel-")
            && entry.file_name() != in_use.as_os_str()
        {
            fs::remove_dir_all(entry.path())
                .or_else(|_| fs::remove_file(entry.path()))
                .unwrap_or_default();
        }
    }
    written
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;
    use crate::{pki::tests::ca, plan::rotation::tests::leaf};

    #[test]
    fn a_reader_never_sees_half_of_a_write_and_old_snapshots_go() {
        let (directory, names, ca) = (tempfile::tempdir().unwrap(), KeyNames::default(), ca());
        let (path, pairs) = (directory.path(), [leaf(&ca), leaf(&ca)]);
        assert!(read(path, &names).unwrap().is_none());
        write(path, &names, &pairs[0], &[], 0o600).unwrap();
        std::thread::scope(|scope| {
            let writer = scope.spawn(|| {
                (0..300).for_each(|turn| write(path, &names, &pairs[turn % 2], &[], 0o600).unwrap())
            });
            while !writer.is_finished() {
                let [certs, key] = read(path, &names).unwrap().unwrap();
                Pair::from_pem(&certs, &key).unwrap();
            }
        });
        assert_eq!(fs::read_dir(path).unwrap().count(), 5);
        assert_eq!(
            fs::metadata(path.join("tls.key"))
                .unwrap()
                .permissions()
                .mode()
                & 0o777,
            0o600
        );
    }
}
