//! Reads flags and variables as manifests and charts write them.
//!
//! No shell stands between a manifest and the program, and a sidecar that exits over a spelling
//! gets its target restarted. So every flag is rewritten to one plain form before clap sees it.

use std::{
    collections::BTreeSet,
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStringExt,
};

use clap::{
    Arg, ArgAction, ArgMatches, Command,
    builder::{BoolishValueParser, TypedValueParser},
    error::{ContextKind, ContextValue, Error, ErrorKind},
};

pub(crate) struct Parsed {
    pub(crate) matches: ArgMatches,
    /// `--kubeconfig` named several files, of which only the last counts.
    pub(crate) several_kubeconfigs: bool,
}

/// `words` come without the program's name. `variable` looks into the environment.
pub(crate) fn parse(
    command: Command,
    words: &[OsString],
    variable: impl Fn(&OsStr) -> Option<OsString>,
) -> Result<Parsed, Error> {
    let command = command.no_binary_name(true);
    // Only a built command lists its global flags under each subcommand.
    let mut built = command.clone();
    built.build();
    let subcommand = words.first().and_then(|word| built.find_subcommand(word));
    let (name, rest) = words.split_at(usize::from(subcommand.is_some()));
    let mut line = Line::new(subcommand.unwrap_or(&built));
    line.read_words(rest)?;
    // A wrong variable must not stand between a person and the help.
    if !line
        .others
        .iter()
        .any(|word| ["-h", "--help", "-V", "--version"].iter().any(|it| word == it))
    {
        line.read_variables(variable)?;
    }

    let relax = |flag: Arg| match flag.get_long() {
        Some(_) if flag.get_action().takes_values() => flag.env(None).ignore_case(true),
        Some(_) => flag.env(None),
        None => flag,
    };
    let relaxed = command.clone().mut_args(relax).mut_subcommands(|it| it.mut_args(relax));
    let words = [name, &line.words()].concat();
    let matches = match relaxed.try_get_matches_from(&words) {
        // The help must list the variables.
        Err(error) if error.kind() == ErrorKind::DisplayHelp => command.try_get_matches_from(words),
        parsed => parsed,
    };
    Ok(Parsed {
        matches: matches.map_err(|error| line.improve(error))?,
        several_kubeconfigs: line.kubeconfigs.len() > 1,
    })
}

/// One command's arguments, on their way to the plain form.
struct Line<'a> {
    command: &'a Command,
    /// Each flag that was given, with its words in the plain form. An empty value leaves none.
    flags: Vec<(&'a Arg, Vec<OsString>)>,
    /// The words that are no long flag, which clap gets as they are.
    others: Vec<OsString>,
    from_variables: Vec<&'a Arg>,
    kubeconfigs: BTreeSet<OsString>,
}

impl<'a> Line<'a> {
    fn new(command: &'a Command) -> Self {
        let (flags, others, from_variables, kubeconfigs) = Default::default();
        Self { command, flags, others, from_variables, kubeconfigs }
    }

    fn read_words(&mut self, words: &[OsString]) -> Result<(), Error> {
        let mut words = words.iter().peekable();
        while let Some(word) = words.next() {
            if word == "--" {
                self.others.extend([word].into_iter().chain(words).cloned());
                break;
            }
            let Some((flag, attached)) = self.flag_in(word) else {
                // A template's false condition leaves an empty item in a list of arguments.
                if !word.is_empty() || self.command.get_positionals().next().is_some() {
                    self.others.push(word.clone());
                }
                continue;
            };
            let is_value = |next: &&OsString| match is_switch(flag) {
                true => ["true", "false"].iter().any(|it| next.eq_ignore_ascii_case(it)),
                false => !next.as_encoded_bytes().starts_with(b"--"),
            };
            match attached.or_else(|| words.next_if(is_value).cloned()) {
                Some(value) => self.add(flag, value)?,
                None if is_switch(flag) => self.add(flag, "true".into())?,
                None => return Err(self.refuse(flag, "needs a value")),
            }
        }
        Ok(())
    }

    /// The flag that a word names, and the value after its `=`. A space does for the `=`, as
    /// `- --interval 5s` in YAML is one word.
    fn flag_in(&self, word: &OsString) -> Option<(&'a Arg, Option<OsString>)> {
        let text = word.as_encoded_bytes().trim_ascii().strip_prefix(b"--")?;
        let mut halves = text.splitn(2, |byte| b"= ".contains(byte));
        let name = str::from_utf8(halves.next()?).ok()?;
        let flag = self.command.get_arguments().find(|flag| flag.get_long() == Some(name))?;
        let value = halves.next().map(|value| OsString::from_vec(value.into()));
        (is_switch(flag) || flag.get_action().takes_values()).then_some((flag, value))
    }

    /// A flag outranks its variable, even with an empty value.
    fn read_variables(
        &mut self,
        variable: impl Fn(&OsStr) -> Option<OsString>,
    ) -> Result<(), Error> {
        for flag in self.command.get_arguments().filter(|flag| !flag.is_positional()) {
            let given = self.flags.iter().any(|(given, _)| *given == flag);
            if !given && let Some(value) = flag.get_env().and_then(&variable) {
                self.from_variables.push(flag);
                self.add(flag, value)?;
            }
        }
        Ok(())
    }

    fn add(&mut self, flag: &'a Arg, value: OsString) -> Result<(), Error> {
        let words = match value.to_str() {
            Some(text) => self.plain_words(flag, text.trim())?,
            None => vec![[format!("{}=", long(flag)).into(), value].into_iter().collect()],
        };
        if flag.get_long() == Some("kubeconfig") {
            self.kubeconfigs.extend(words.iter().cloned());
        }
        if !matches!(flag.get_action(), ArgAction::Append) {
            self.flags.retain(|(earlier, _)| *earlier != flag);
        }
        self.flags.push((flag, words));
        Ok(())
    }

    fn plain_words(&self, flag: &Arg, value: &str) -> Result<Vec<OsString>, Error> {
        if value.starts_with(['"', '\'']) && value.ends_with(['"', '\'']) {
            let why =
                "has quotes around its value; only a shell takes those off, so leave them out";
            return Err(self.refuse(flag, why));
        }
        if is_switch(flag) && !value.is_empty() {
            let on = BoolishValueParser::new().parse_ref(self.command, None, value.as_ref());
            let on = on.map_err(|_| self.refuse(flag, "must be true or false"))?;
            return Ok(on.then(|| long(flag).into()).into_iter().collect());
        }
        let of_keywords = !flag.get_possible_values().is_empty();
        let separates = |c: char| {
            let comma = flag.get_value_delimiter();
            comma.is_some_and(|comma| c == comma || c == '\n' || (of_keywords && c == ' '))
        };
        let items = value.split(separates).map(str::trim).filter(|item| !item.is_empty());
        Ok(items.map(|item| format!("{}={item}", long(flag)).into()).collect())
    }

    fn words(&self) -> Vec<OsString> {
        let flags = self.flags.iter().flat_map(|(_, words)| words);
        flags.chain(&self.others).cloned().collect()
    }

    /// The value is left out, as it may hold a password.
    fn refuse(&self, flag: &Arg, why: &str) -> Error {
        let name = self.variable_behind(&long(flag)).unwrap_or_else(|| long(flag));
        Error::raw(ErrorKind::InvalidValue, format!("{name} {why}\n"))
    }

    fn variable_behind(&self, name: &str) -> Option<String> {
        let flag = self.from_variables.iter().find(|flag| long(flag) == name)?;
        Some(flag.get_env()?.to_string_lossy().into())
    }

    /// Names the variable that a wrong value came from, and hides a value with a login.
    fn improve(&self, mut error: Error) -> Error {
        let flag = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
        if let Some(variable) = flag.split(' ').next().and_then(|name| self.variable_behind(name)) {
            error.insert(
                ContextKind::InvalidArg,
                ContextValue::String(format!("{flag}, set by {variable}")),
            );
        }
        for quoted in
            [ContextKind::InvalidValue, ContextKind::InvalidArg, ContextKind::InvalidSubcommand]
        {
            if error.get(quoted).is_some_and(|value| value.to_string().contains('@')) {
                let hidden = "(not shown: it may hold a password)";
                error.insert(quoted, ContextValue::String(hidden.into()));
            }
        }
        error
    }
}

fn is_switch(flag: &Arg) -> bool {
    matches!(flag.get_action(), ArgAction::SetTrue)
}

fn long(flag: &Arg) -> String {
    format!("--{}", flag.get_long().unwrap_or_default())
}
