//! The file that is fetched. Each of its bytes follows from its position, so any piece can be
//! checked without a copy to compare it with.

use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

#[derive(Debug)]
pub(super) struct DataFile {
    /// Its path below the served folder.
    pub(super) name: String,
    folder: Option<PathBuf>,
}

impl DataFile {
    pub(super) fn new(name: String, folder: Option<PathBuf>) -> Self {
        Self { name, folder }
    }

    pub(super) fn folder(&self) -> anyhow::Result<&Path> {
        self.folder.as_deref().context("this needs --dir, the served folder")
    }

    pub(super) fn path(&self) -> anyhow::Result<PathBuf> {
        Ok(self.folder()?.join(self.name.trim_start_matches('/')))
    }

    pub(super) fn write_if_missing(&self, mib: u16) -> anyhow::Result<()> {
        let path = self.path()?;
        let written = match File::create_new(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            Err(error) => Err(error),
            Ok(file) => fill(file, mib).inspect_err(|_| drop(fs::remove_file(&path))),
        };
        written.with_context(|| format!("cannot write {}", path.display()))
    }
}

/// Drops a file from the page cache.
#[cfg(target_os = "linux")]
pub(super) fn evict(path: &Path) -> anyhow::Result<()> {
    Ok(rustix::fs::fadvise(File::open(path)?, 0, None, rustix::fs::Advice::DontNeed)?)
}

#[cfg(not(target_os = "linux"))]
pub(super) fn evict(_: &Path) -> anyhow::Result<()> {
    anyhow::bail!("only Linux can drop one file from the page cache")
}

/// Checks the last byte of a piece that starts at `offset`, and one byte in every [`STRIDE`].
pub(super) fn check(offset: u64, piece: &[u8]) -> anyhow::Result<()> {
    for index in (0..piece.len()).step_by(STRIDE).chain(piece.len().checked_sub(1)) {
        let at = offset + index as u64;
        ensure!(
            piece[index] == word(at / 8)[at as usize % 8],
            "byte {at} of the file is wrong; was the file written by `emberwire bench --dir`?"
        );
    }
    Ok(())
}

/// Eight bytes of the pattern, each of which depends on all of `index`.
pub(super) const fn word(index: u64) -> [u8; 8] {
    let product = index.wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (product ^ (product >> 32)).to_le_bytes()
}

pub(super) fn write_pattern(file: &mut File, range: Range<u64>) -> io::Result<()> {
    const BLOCK: u64 = 1 << 20;
    for start in range.clone().step_by(BLOCK as usize) {
        let end = range.end.min(start + BLOCK);
        let words: Vec<_> = (start / 8..end.div_ceil(8)).map(word).collect();
        file.write_all(&words.as_flattened()[start as usize % 8..][..(end - start) as usize])?;
    }
    Ok(())
}

fn fill(mut file: File, mib: u16) -> io::Result<()> {
    write_pattern(&mut file, 0..u64::from(mib) << 20)?;
    // Dirty pages cannot be evicted, and writing them back later would disturb a measurement.
    file.sync_all()
}

/// A prime, so that the samples fall on every part of a word and of a page.
const STRIDE: usize = 16_381;
