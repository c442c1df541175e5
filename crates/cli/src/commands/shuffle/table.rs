//! Tables for a terminal.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Context;

use crate::exit::printable;

/// A heading, and how its column is aligned.
#[derive(Clone, Copy)]
pub(super) enum Column {
    Left(&'static str),
    Right(&'static str),
}

/// Each column is as wide as its widest cell. Cells may hold a peer's text.
pub(super) fn table(columns: &[Column], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let headings = columns.iter().map(|(Column::Left(name) | Column::Right(name))| (*name).into());
    let rows = rows.into_iter().map(|row| row.iter().map(|cell| printable(cell)).collect());
    let rows: Vec<Vec<String>> = [headings.collect()].into_iter().chain(rows).collect();
    let width = |index: usize| rows.iter().map(|row| row[index].chars().count()).max();
    // One very long id must not push the other rows off the screen.
    let widths: Vec<_> = (0..columns.len()).map(|i| width(i).unwrap_or(0).min(MAX_WIDTH)).collect();

    let mut text = String::new();
    for row in &rows {
        let cells =
            row.iter().zip(columns).zip(&widths).map(|((cell, column), width)| match column {
                Column::Left(_) => format!("{cell:<width$}"),
                Column::Right(_) => format!("{cell:>width$}"),
            });
        text += cells.collect::<Vec<_>>().join("  ").trim_end();
        text.push('\n');
    }
    text
}

/// As one word, such as `1.50GiB`, so that a row still splits at spaces.
pub(super) fn bytes(count: u64) -> String {
    indicatif::HumanBytes(count).to_string().replace(' ', "")
}

/// As `H:MM:SS`.
pub(super) fn clock(time: Duration) -> String {
    let (minutes, seconds) = (time.as_secs() / 60, time.as_secs() % 60);
    format!("{}:{:02}:{seconds:02}", minutes / 60, minutes % 60)
}

pub(super) fn print(report: &str) -> anyhow::Result<()> {
    io::stdout().write_all(report.as_bytes()).context("cannot write to standard output")
}

const MAX_WIDTH: usize = 60;
