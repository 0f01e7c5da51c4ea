//! Tables and paragraphs that fit a terminal of 80 columns.

use textwrap::{Options, WordSplitter};

const WIDTH: usize = 80;

/// The numbers are ANSI escape codes.
#[derive(Clone, Copy)]
pub(crate) enum Colour {
    Bold = 1,
    Faint = 2,
    Red = 31,
    Green = 32,
    Yellow = 33,
}

impl Colour {
    pub(crate) fn paint(self, text: &str, enabled: bool) -> String {
        if enabled { format!("\x1b[{}m{text}\x1b[0m", self as u8) } else { text.into() }
    }
}

/// A table cell: one printable line of text, and its colour.
pub(crate) struct Cell(pub(crate) String, pub(crate) Option<Colour>);

impl Cell {
    pub(crate) fn plain(text: impl Into<String>) -> Self {
        Self(text.into(), None)
    }
}

/// Formats a table whose first column holds names. If a name would make its line too long, the
/// middle of the name is left out.
pub(crate) fn table<const N: usize>(
    head: [&str; N],
    mut rows: Vec<[Cell; N]>,
    colour: bool,
) -> String {
    let taken: usize = widths(head, &rows).iter().skip(1).map(|width| width + 2).sum();
    for Cell(name, _) in rows.iter_mut().filter_map(|row| row.first_mut()) {
        *name = shortened(name, WIDTH.saturating_sub(taken).max(12));
    }
    wide_table(head, rows, colour)
}

/// Formats a table without shortening any cell, however long the lines become.
pub(crate) fn wide_table<const N: usize>(
    head: [&str; N],
    rows: Vec<[Cell; N]>,
    colour: bool,
) -> String {
    let widths = widths(head, &rows);
    let head = head.map(|title| Cell(title.into(), Some(Colour::Bold)));
    let mut page = String::new();
    for row in [head].into_iter().chain(rows) {
        let mut line = String::new();
        for (Cell(text, wanted), width) in row.into_iter().zip(widths) {
            line += &wanted.map_or(text.clone(), |wanted| wanted.paint(&text, colour));
            line += &" ".repeat(width + 2 - text.chars().count());
        }
        page += line.trim_end();
        page.push('\n');
    }
    page
}

fn widths<const N: usize>(head: [&str; N], rows: &[[Cell; N]]) -> [usize; N] {
    let mut widths = head.map(str::len);
    for row in rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.0.chars().count().max(*width);
        }
    }
    widths
}

fn shortened(text: &str, width: usize) -> String {
    let length = text.chars().count();
    if length <= width {
        return text.into();
    }
    // Long names, such as a cloud provider's contexts, differ at the end, so keep more of the end.
    let start = (width - 3) / 3;
    let end = text.chars().skip(length - (width - 3 - start));
    text.chars().take(start).chain("...".chars()).chain(end).collect()
}

/// Wraps `text` after the prefix `lead`, and indents further lines to match. Words are never split.
pub(crate) fn paragraph(lead: &str, text: &str) -> String {
    let indent = " ".repeat(lead.len());
    let options = Options::new(WIDTH)
        .initial_indent(lead)
        .subsequent_indent(&indent)
        .break_words(false)
        .word_splitter(WordSplitter::NoHyphenation);
    textwrap::fill(text, options) + "\n"
}

/// Formats the time until an expiry in kubeadm's short form, such as `30d`. `soon` highlights it.
pub(crate) fn time_left(seconds: Option<i64>, soon: bool) -> Cell {
    let text = match seconds {
        None => "-".into(),
        Some(..=0) => return Cell("expired".into(), Some(Colour::Red)),
        Some(left @ 1..120) => format!("{left}s"),
        Some(left @ 120..7_200) => format!("{}m", left / 60),
        Some(left @ 7_200..172_800) => format!("{}h", left / 3_600),
        Some(left) => format!("{}d", left / 86_400),
    };
    Cell(text, soon.then_some(Colour::Yellow))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_name_is_shortened_and_colour_takes_no_room() {
        let name = format!("arn:{}/prod", "é".repeat(100));
        let rows = || vec![[Cell::plain(&name), Cell("ok".into(), Some(Colour::Green))]];
        let plain = table(["NAME", "RESULT"], rows(), false);
        let lines: Vec<_> = plain.lines().collect();
        assert_eq!(lines[0].len(), 80);
        assert!(lines[1].starts_with("arn:é") && lines[1].ends_with("é/prod  ok"), "{plain}");
        let coloured = table(["NAME", "RESULT"], rows(), true);
        let bare = coloured.replace("\x1b[1m", "").replace("\x1b[32m", "").replace("\x1b[0m", "");
        assert!(coloured != plain && bare == plain, "{coloured}");
    }

    #[test]
    fn a_paragraph_fills_its_lines_and_keeps_its_indent() {
        let long = "a".repeat(75);
        let longer = "b".repeat(90);
        assert_eq!(
            paragraph("1. ", &format!("{long} x y {longer}")),
            format!("1. {long} x\n   y\n   {longer}\n")
        );
    }
}
