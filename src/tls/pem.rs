//! Reads PEM exactly as Go's `encoding/pem` does. A stricter or more lenient reader would see a
//! different set of certificates than the target sees.

use std::ops::Range;

use base64::{
    Engine, alphabet,
    engine::{GeneralPurpose, general_purpose::PAD},
};

pub(crate) struct Block<'a> {
    pub(crate) label: &'a [u8],
    pub(crate) has_headers: bool,
    pub(crate) der: Vec<u8>,
    /// The block's position in the text, from its first dash to its last.
    pub(crate) range: Range<usize>,
}

impl Block<'_> {
    pub(crate) fn is_certificate(&self) -> bool {
        self.label == b"CERTIFICATE"
    }

    pub(crate) fn is_private_key(&self) -> bool {
        self.label == b"PRIVATE KEY" || self.label.ends_with(b" PRIVATE KEY")
    }

    pub(crate) fn is_encrypted(&self) -> bool {
        self.has_headers || self.label == b"ENCRYPTED PRIVATE KEY"
    }
}

/// Encodes one block, without a final line break.
pub(super) fn encode(label: &str, der: &[u8]) -> der::Result<String> {
    Ok(der::pem::encode_string(label, der::pem::LineEnding::LF, der)?.trim_end().into())
}

/// Decodes base64 as Go does: line breaks are skipped, spaces are errors, and padding is required.
pub(crate) fn base64(text: &[u8]) -> Option<Vec<u8>> {
    const GO: GeneralPurpose =
        GeneralPurpose::new(&alphabet::STANDARD, PAD.with_decode_allow_trailing_bits(true));
    let mut text = text.to_vec();
    text.retain(|byte| !matches!(byte, b'\r' | b'\n'));
    GO.decode(text).ok()
}

/// Returns the well-formed blocks. Everything between them is skipped, including damaged blocks.
pub(crate) fn blocks(text: &[u8]) -> impl Iterator<Item = Block<'_>> {
    let mut open: Option<Block<'_>> = None;
    let mut next_line = 0;
    text.split(|&byte| byte == b'\n').filter_map(move |line| {
        let start = next_line;
        next_line += line.len() + 1;
        let line = line.trim_ascii_end();
        if let Some(rest) = line.strip_prefix(b"-----BEGIN ") {
            open = rest.strip_suffix(b"-----").map(|label| Block {
                label,
                has_headers: false,
                der: Vec::new(),
                range: start..start,
            });
        } else if let Some(rest) = line.strip_prefix(b"-----END ") {
            let mut block = open.take()?;
            block.der = base64(&block.der)?;
            block.range.end = start + line.len();
            return (rest.strip_suffix(b"-----") == Some(block.label)).then_some(block);
        } else if let Some(block) = &mut open {
            if block.der.is_empty() && line.contains(&b':') {
                block.has_headers = true;
            } else {
                let without_blanks = line.iter().filter(|byte| !matches!(byte, b' ' | b'\t'));
                block.der.extend(without_blanks);
            }
        }
        None
    })
}

/// Returns a likely reason why a text has no PEM block, such as a byte-order mark or a wrong
/// encoding.
pub(super) fn hint(text: &[u8]) -> &'static str {
    match text {
        [] => " (it is empty)",
        [0xef, 0xbb, 0xbf, ..] => " (a byte-order mark hides the first block from client-go)",
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => " (it is UTF-16; save it as ASCII)",
        [0x30, 0x81 | 0x82, ..] => " (it looks like DER; convert it to PEM)",
        [b'L', b'S', b'0', b't', ..] => " (it is base64-encoded once too often)",
        _ => "",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_blocks_count() {
        let good = "-----BEGIN A-----\naGk=\n-----END A-----";
        for (text, expected) in [
            (good.to_owned(), 1),
            (format!("text\r\n{}\r\nmore", good.replace('\n', " \r\n")), 1),
            (format!("-----BEGIN A-----\naG\n{good}"), 1),
            (format!("{good}\n{}\n{good}", good.replace('=', "!")), 2),
            (good.replace("aGk=", " aG\tk=\n"), 1),
            (format!("\u{feff}{good}"), 0),
            (format!(" {good}"), 0),
            (format!("{good}{good}"), 0),
            (good.replace("END A", "END B"), 0),
        ] {
            let found: Vec<_> = blocks(text.as_bytes()).map(|block| block.der).collect();
            assert_eq!(found, vec![b"hi".to_vec(); expected], "{text:?}");
        }
    }
}
