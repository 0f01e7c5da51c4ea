//! Finds the tabs that YAML 1.2 allows and Go's reader refuses. A file with one looks fine, and no
//! client starts with it.

use serde_saphyr::granit_parser::{ScalarStyle, Scanner, StrInput, TokenType};

/// What came before a stretch of white space and comments.
#[derive(Clone, Copy)]
enum After {
    /// The start, or a list's dash: a key may follow on the same line.
    Opening,
    /// Go reads on past such a value's end, and takes any tab that lies right of this column.
    Unquoted(usize),
    Other,
}

/// The line of the first such tab in the first document of a text that parses.
pub(super) fn refused_by_go(text: &str) -> Option<usize> {
    let (mut end, mut after) = (0, After::Opening);
    let (mut blocks, mut flows, mut begun) = (Vec::new(), 0_usize, false);
    for token in Scanner::new(StrInput::new(text)).map_while(Result::ok) {
        let (span, token) = token.into_parts();
        match token {
            TokenType::BlockMappingStart { .. } | TokenType::BlockSequenceStart { .. } => {
                blocks.push(span.start.col())
            }
            TokenType::BlockEnd { .. } => drop(blocks.pop()),
            TokenType::StreamStart { .. } | TokenType::Key { .. } => {}
            _ => {
                let range = match token {
                    TokenType::StreamEnd { .. } => text.len()..text.len(),
                    _ => span.byte_range()?,
                };
                // A dash's span may take in the white space after it.
                let dash = matches!(token, TokenType::BlockEntry { .. });
                if let (0, Some(gap)) = (flows, text.get(end..range.start))
                    && let Some(offset) = in_gap(gap, after)
                {
                    return Some(text.get(..end + offset)?.matches('\n').count() + 1);
                }
                end = if dash {
                    text.get(..range.end)?.trim_end_matches([' ', '\t']).len()
                } else {
                    range.end
                };
                after = After::Other;
                match token {
                    TokenType::DocumentStart { .. } | TokenType::DocumentEnd { .. } if begun => {
                        break;
                    }
                    TokenType::FlowSequenceStart { .. } | TokenType::FlowMappingStart { .. } => {
                        flows += 1
                    }
                    TokenType::FlowSequenceEnd { .. } | TokenType::FlowMappingEnd { .. } => {
                        flows = flows.saturating_sub(1)
                    }
                    TokenType::BlockEntry { .. } => after = After::Opening,
                    TokenType::Scalar {
                        style:
                            ScalarStyle::Plain { .. }
                            | ScalarStyle::Literal { .. }
                            | ScalarStyle::Folded { .. },
                        ..
                    } => {
                        after = After::Unquoted(blocks.last().copied().unwrap_or(0));
                    }
                    _ => {}
                }
                begun |= !blocks.is_empty() || flows > 0;
            }
        }
    }
    None
}

fn in_gap(gap: &str, mut after: After) -> Option<usize> {
    let mut offset = 0;
    for line in gap.split_inclusive(['\n', '\r']) {
        let blank = line.split('#').next().unwrap_or_default();
        let allowed = |column: usize| match after {
            After::Opening => false,
            After::Unquoted(indent) => offset == 0 || column > indent,
            After::Other => offset == 0,
        };
        if let Some(column) = blank.find('\t').filter(|column| !allowed(*column)) {
            return Some(offset + column);
        }
        if blank.len() < line.len() {
            after = After::Other;
        }
        offset += line.len();
    }
    None
}
