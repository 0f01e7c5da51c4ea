//! Writes a value in one of the many ways in which people and tools lay a manifest out.

use fastrand::Rng;
use serde_json::Value;

/// Each comment is `# note N.`, with a number of its own.
pub(super) fn random(value: &Value, seed: u64) -> String {
    let mut writer = Writer { rng: Rng::with_seed(seed), comments: 0 };
    let text = match writer.rng.u8(..10) {
        0 => format!("{value}\n"),
        1 => format!("{value:#}\n"),
        _ => writer.pick(&["", "---\n", "# Top.\n\n"]).to_owned() + &writer.block(value, 0),
    };
    let line_break = writer.pick(&["\n", "\n", "\r\n", "\r"]);
    let text = if writer.rng.bool() { &text } else { text.trim_end_matches('\n') };
    writer.pick(&["", "", "\u{feff}"]).to_owned() + &text.replace('\n', line_break)
}

struct Writer {
    rng: Rng,
    comments: u32,
}

impl Writer {
    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.rng.usize(..choices.len())]
    }

    /// A list's items or a mapping's entries, each with its dash or key, and the keys shuffled.
    fn entries<'a>(&mut self, value: &'a Value) -> Vec<(String, &'a Value)> {
        if let Value::Array(items) = value {
            return items.iter().map(|item| ("-".into(), item)).collect();
        }
        let mut fields: Vec<_> = value.as_object().into_iter().flatten().collect();
        self.rng.shuffle(&mut fields);
        let entry =
            |(key, field): (&String, _)| (self.string(key) + self.pick(&[":", ":", " :"]), field);
        fields.into_iter().map(entry).collect()
    }

    fn block(&mut self, value: &Value, column: usize) -> String {
        let mut text = String::new();
        for (head, entry) in self.entries(value) {
            text += &format!("{:column$}{head}", "");
            let is_block = !self.entries(entry).is_empty() && self.rng.u8(..5) > 0;
            let deeper = column + self.rng.usize(2..5);
            if is_block && value.is_array() && self.rng.u8(..4) > 0 {
                text += &self.block(entry, deeper)[column + 1..];
            } else if is_block {
                let is_indentless = entry.is_array() && value.is_object() && self.rng.bool();
                text += &self.line_end();
                text += &self.block(entry, if is_indentless { column } else { deeper });
            } else if entry.is_null() && self.rng.bool() {
                text += &self.line_end();
            } else if *entry == "k:1" && self.rng.bool() {
                text += &format!(" >-\n{:deeper$}k:1\n", "");
            } else {
                text += &format!(" {}", self.flow(entry, deeper));
                text += &self.line_end();
            }
        }
        text
    }

    fn flow(&mut self, value: &Value, column: usize) -> String {
        let (open, close) = match value {
            Value::Array(_) => ('[', ']'),
            Value::Object(_) => ('{', '}'),
            Value::String(text) => return self.string(text),
            Value::Null => return self.pick(&["null", "~"]).into(),
            Value::Bool(true) => return self.pick(&["true", "Yes"]).into(),
            Value::Bool(false) => return self.pick(&["false", "off"]).into(),
            Value::Number(number) => return number.to_string(),
        };
        let mut text = String::from(open);
        let entries = self.entries(value);
        for (index, (head, entry)) in entries.iter().enumerate() {
            if self.rng.u8(..4) == 0 {
                text += &format!("{}{:column$}", self.line_end(), "");
            }
            text += &format!("{} {}", head.trim_start_matches('-'), self.flow(entry, column));
            text += if index + 1 < entries.len() { "," } else { self.pick(&["", " ", ","]) };
        }
        format!("{text}{close}")
    }

    fn string(&mut self, text: &str) -> String {
        let is_simple = text.chars().all(|c| c.is_ascii_alphanumeric() || "/-=".contains(c));
        let is_word = text.len() > 4 && text.starts_with(|c: char| c.is_alphabetic() || c == '/');
        match self.rng.u8(..4) {
            0 if is_simple => format!("'{text}'"),
            1.. if is_simple && is_word => text.into(),
            _ => Value::from(text).to_string(),
        }
    }

    /// A line break, perhaps with a comment or an empty line.
    fn line_end(&mut self) -> String {
        self.comments += 1;
        let (comment, indent) = (format!("# note {}.", self.comments), self.rng.usize(..12));
        match self.rng.u8(..10) {
            0 => format!("  {comment} - a: b\n"),
            1 => format!("\n{:indent$}{comment}\n", ""),
            2 => " \n\n".into(),
            _ => "\n".into(),
        }
    }
}
