//! A recording as a tar stream, for a container that has no shell and no `tar`.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::UNIX_EPOCH;

use anyhow::{Context, ensure};

use super::reader::is_hashed;
use super::segments;

/// A daemon may be recording meanwhile. If it hashes names now, what it wrote before is left out. Returns the number
/// of segments.
pub fn export(folder: &Path, out: impl Write) -> anyhow::Result<usize> {
    let mut segments =
        segments::list(folder).with_context(|| format!("cannot read the folder {}", folder.display()))?;
    ensure!(
        !segments.is_empty(),
        "{} holds no recording; of several replicas, only a leader records",
        folder.display()
    );
    if segments.values().rev().find_map(|path| is_hashed(path)) == Some(true) {
        let plain = segments.extract_if(.., |_, path| is_hashed(path) != Some(true)).count();
        if plain > 0 {
            let _ = writeln!(io::stderr(), "segments left out, since they may hold real names: {plain}");
        }
    }
    let (mut archive, mut count) = (tar::Builder::new(out), 0);
    for path in segments.values() {
        let file = match File::open(path) {
            // It was the oldest, and has just made room.
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            opened => opened.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let metadata = file.metadata()?;
        let mut header = tar::Header::new_gnu();
        header.set_size(metadata.len());
        header.set_mode(0o600);
        header.set_mtime(metadata.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs());
        // The last segment may grow past the size in its header. Cut there, it reads up to its last whole pass.
        archive.append_data(&mut header, path.file_name().unwrap_or_default(), file.take(metadata.len()))?;
        count += 1;
    }
    archive.into_inner()?.flush()?;
    Ok(count)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// Whenever it is written to, the recorder goes on: it adds to the third segment and prunes the second.
    struct Racing<'a>(&'a Path, Vec<u8>);

    impl Write for Racing<'_> {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            let _ = fs::remove_file(self.0.join("segment-000002.jsonl.zst"));
            File::options().append(true).open(self.0.join("segment-000003.jsonl.zst"))?.write_all(b"3")?;
            self.1.write(bytes)
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    #[test]
    fn the_archive_is_whole_although_segments_grow_and_go() {
        let folder = tempfile::tempdir().unwrap();
        assert!(export(folder.path(), io::sink()).unwrap_err().to_string().contains("holds no recording"));
        for number in 1..=4 {
            fs::write(folder.path().join(format!("segment-00000{number}.jsonl.zst")), number.to_string()).unwrap();
        }
        fs::write(folder.path().join("token"), "not a segment").unwrap();
        let mut out = Racing(folder.path(), Vec::new());
        assert_eq!(export(folder.path(), &mut out).unwrap(), 3);

        let mut archive = tar::Archive::new(out.1.as_slice());
        let texts: Vec<_> = archive.entries().unwrap().map(|it| io::read_to_string(it.unwrap()).unwrap()).collect();
        assert_eq!(texts.iter().map(|text| &text[..1]).collect::<String>(), "134");
        assert_eq!(texts[2], "4");
    }
}
