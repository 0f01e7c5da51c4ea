//! Parses flags and their environment variables, in the forms that manifests and Helm charts write.
//!
//! No shell stands between a manifest and the program. So a value may have white space around it,
//! or be empty where a template had nothing to insert. clap has no setting for either case, so we
//! run it twice. The first pass reads every value as plain text. The second pass gets the trimmed
//! values and parses them into their types.

use std::{
    ffi::{OsStr, OsString},
    mem,
    time::Duration,
};

use clap::{
    Arg, ArgAction, ArgMatches, Command, Parser,
    builder::{BoolishValueParser, Resettable, TypedValueParser},
    error::{ContextKind, ContextValue, Error, ErrorKind},
    parser::ValueSource,
    value_parser,
};

/// Parses `words`, which must not include the program's name. `variable` looks up an environment
/// variable.
pub(crate) fn parse<T: Parser>(
    words: &[OsString],
    variable: impl Fn(&OsStr) -> Option<OsString>,
) -> Result<T, Error> {
    let mut declared = T::command().no_binary_name(true).args_override_self(true);
    let mut words: Vec<_> = words.iter().map(|word| with_equals_sign(word)).collect();
    // A false condition in a template leaves an empty argument, which we drop. Commands with
    // positional arguments keep it, because `uninstall "$UNSET"` is a mistake that must be
    // reported.
    let is_given = |command: &&Command| words.contains(&command.get_name().into());
    if declared
        .get_subcommands()
        .filter(is_given)
        .all(|command| command.get_positionals().count() == 0)
    {
        let mut is_value = false;
        words.retain(|word| {
            mem::replace(&mut is_value, takes_value(&declared, word)) || !word.is_empty()
        });
    }
    let words = &words;
    let typed = with_each_flag(declared.clone(), tolerant);
    let as_text = with_each_flag(typed.clone(), |flag| {
        flag.value_parser(value_parser!(OsString)).conflicts_with(Resettable::Reset)
    });
    let given = match as_text.try_get_matches_from(words) {
        // Print the help from the command as it was declared, because only that one still lists the
        // environment variables and the possible values.
        Err(help) if help.kind() == ErrorKind::DisplayHelp => {
            return Err(declared.try_get_matches_from(words).err().unwrap_or(help));
        }
        given => given.map_err(hide_logins)?,
    };

    // clap copies the global flags into each subcommand only when the command is built.
    declared.build();
    let subcommand = given
        .subcommand()
        .and_then(|(name, given)| declared.find_subcommand(name).map(|command| (command, given)));
    let (command, own) = subcommand.unwrap_or((&declared, &given));
    // A flag that comes before the subcommand counts as one of the subcommand's.
    let before = subcommand.iter().flat_map(|_| on_command_line(&declared, &given));
    let (flags, positionals): (Vec<_>, Vec<_>) =
        before.chain(on_command_line(command, own)).partition(|(arg, _)| !arg.is_positional());
    let variables: Vec<_> = (command.get_arguments())
        .filter(|flag| flags.iter().all(|(given, _)| given.get_long() != flag.get_long()))
        .filter_map(|flag| Some((flag, vec![variable(flag.get_env()?)?])))
        .collect();

    let mut trimmed = Vec::from_iter(given.subcommand_name().map(OsString::from));
    for (flag, values) in flags.iter().chain(&variables) {
        trimmed.extend(values.iter().flat_map(|value| trimmed_words(command, flag, value)));
    }
    for (positional, values) in positionals {
        trimmed.extend(positional.is_last_set().then(|| "--".into()).into_iter().chain(values));
    }
    let matches = typed.try_get_matches_from(trimmed).map_err(|mut error| {
        let wrong = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
        let long = wrong.trim_start_matches('-').split([' ', '[']).next();
        let source = variables.iter().find(|(flag, _)| flag.get_long() == long);
        if let Some(name) = source.and_then(|(flag, _)| flag.get_env()) {
            let wrong = format!("{wrong}, set by {}", name.display());
            error.insert(ContextKind::InvalidArg, ContextValue::String(wrong));
        }
        hide_logins(error)
    })?;
    T::from_arg_matches(&matches)
}

/// Turns `--interval 5s` into `--interval=5s`. In a YAML list, the item `- --interval 5s` reaches
/// the program as a single argument.
fn with_equals_sign(word: &OsStr) -> OsString {
    match word.to_str().map(str::trim).filter(|text| text.starts_with("--")) {
        Some(text) if text.matches(['=', ' ']).next() == Some(" ") => {
            text.replacen(' ', "=", 1).into()
        }
        text => text.map_or(word.into(), OsString::from),
    }
}

fn takes_value(command: &Command, word: &OsStr) -> bool {
    let matches_word =
        |flag: &&Arg| flag.get_long().is_some_and(|long| *word == *format!("--{long}"));
    let mut flags = command.get_subcommands().chain([command]).flat_map(Command::get_arguments);
    flags.find(matches_word).is_some_and(|flag| flag.get_action().takes_values())
}

fn with_each_flag(command: Command, change: fn(Arg) -> Arg) -> Command {
    let change = |arg: Arg| if arg.is_positional() { arg } else { change(arg) };
    command.mut_args(change).mut_subcommands(|subcommand| subcommand.mut_args(change))
}

/// Lets a flag accept its keywords in any letter case, and a switch accept `=true` or `=false`.
fn tolerant(flag: Arg) -> Arg {
    let flag = flag.env(None).ignore_case(true);
    match flag.get_action() {
        ArgAction::SetTrue => {
            flag.num_args(0..=1).require_equals(true).value_parser(BoolishValueParser::new())
        }
        _ => flag,
    }
}

fn on_command_line<'a>(
    command: &'a Command,
    given: &'a ArgMatches,
) -> impl Iterator<Item = (&'a Arg, Vec<OsString>)> {
    command.get_arguments().filter_map(|arg| {
        let id = arg.get_id().as_str();
        let values = given.try_get_raw(id).ok()??.map(OsString::from).collect();
        (given.value_source(id)? == ValueSource::CommandLine).then_some((arg, values))
    })
}

/// Returns `--FLAG=ITEM` for each item of the value. Empty items, and switches that are turned off,
/// are left out.
fn trimmed_words(command: &Command, flag: &Arg, value: &OsStr) -> Vec<OsString> {
    let prefix = format!("--{}=", flag.get_long().unwrap_or_default());
    let word = |item: &OsStr| OsString::from_iter([prefix.as_ref(), item]);
    let Some(value) = value.to_str() else { return vec![word(value)] };
    let is_off = |item: &str| {
        let on = BoolishValueParser::new().parse_ref(command, None, item.as_ref());
        matches!((flag.get_action(), on), (ArgAction::SetTrue, Ok(false)))
    };
    let separators: &[char] = match flag.get_value_delimiter() {
        None => &[],
        Some(_) if flag.get_possible_values().is_empty() => &[',', '\n'],
        Some(_) => &[',', '\n', ' '],
    };
    let items = value.split(separators).map(str::trim);
    items.filter(|item| !item.is_empty() && !is_off(item)).map(|item| word(item.as_ref())).collect()
}

/// Removes from an error any value with an `@`, which may be a URL that contains a password.
fn hide_logins(mut error: Error) -> Error {
    use ContextKind::{InvalidArg, InvalidSubcommand, InvalidValue};
    for quoted in [InvalidValue, InvalidArg, InvalidSubcommand] {
        if error.get(quoted).is_some_and(|value| value.to_string().contains('@')) {
            let hidden = "(not shown: it may hold a password)";
            error.insert(quoted, ContextValue::String(hidden.into()));
        }
    }
    error
}

/// A value parser for free text. It refuses a value in quotes, because the quotes would otherwise
/// silently become part of the value.
pub(crate) fn unquoted<T: AsRef<OsStr>>(value: T) -> Result<T, &'static str> {
    match value.as_ref().as_encoded_bytes() {
        [b'"' | b'\'', .., b'"' | b'\''] => Err("only a shell removes quotes, so leave them out"),
        _ => Ok(value),
    }
}

/// A value parser for a duration of at least `MILLISECONDS`.
pub(crate) fn at_least<const MILLISECONDS: u64>(text: &str) -> Result<Duration, String> {
    // The upper limit of 100 years keeps sums of times far from overflowing.
    duration_within(text, MILLISECONDS, 36_500)
}

pub(crate) fn duration_within(
    text: &str,
    min_milliseconds: u64,
    max_days: u64,
) -> Result<Duration, String> {
    // `humantime` reads `M` as months, but someone who writes it here most likely means minutes.
    if text.split(|c: char| !c.is_ascii_alphabetic()).any(|unit| unit == "M") {
        return Err("M would be months; write m for minutes, or d for days".into());
    }
    let duration = humantime::parse_duration(&text.to_ascii_lowercase())
        .or(Err("expected a number with a unit, such as 500ms, 5s, 15m, 2h or 30d"))?;
    let allowed = Duration::from_millis(min_milliseconds)..=Duration::from_secs(max_days * 86_400);
    allowed
        .contains(&duration)
        .then_some(duration)
        .ok_or(format!("must be from {min_milliseconds}ms to {max_days}d"))
}
