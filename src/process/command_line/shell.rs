//! Enough of the shell's grammar to find the commands in a container's start-up script.

/// Given a shell's arguments, returns the words of each command in its `-c` script. Without `-c`,
/// it returns no commands.
pub(super) fn commands(shell_arguments: &[String]) -> Vec<Vec<String>> {
    let Some([script, rest @ ..]) = script_and_parameters(shell_arguments) else {
        return Vec::new();
    };
    // The first word after the script is `$0`, and the rest are `$@`. We expand `$@` only once,
    // which keeps the result from growing without limit.
    let mut parameters = rest.get(1..);
    let mut commands = Vec::new();
    for words in split(script).iter().rev().filter_map(|command| shlex::split(command)) {
        let mut command = without_preamble(&words).to_vec();
        if let Some(at) = command.iter().position(|word| word == "$@" || word == "${@}")
            && let Some(parameters) = parameters.take()
        {
            command.splice(at..=at, parameters.iter().cloned());
        }
        if !command.is_empty() {
            commands.push(command);
        }
    }
    commands.reverse();
    commands
}

/// Skips the shell keywords and variable assignments that may precede a program's name.
pub(super) fn without_preamble(words: &[String]) -> &[String] {
    let is_preamble =
        |word: &&String| word.contains('=') || ["then", "else", "do", "{"].contains(&word.as_str());
    words.get(words.iter().take_while(is_preamble).count()..).unwrap_or_default()
}

fn script_and_parameters(mut words: &[String]) -> Option<&[String]> {
    let mut has_script = false;
    while let [option, rest @ ..] = words
        && option.starts_with(['-', '+'])
    {
        let letters = if option.starts_with("--") { "" } else { option };
        has_script |= letters.contains('c');
        // `-o` takes the name of a setting.
        words = if letters.contains('o') { rest.get(1..)? } else { rest };
    }
    has_script.then_some(words)
}

/// Splits a script into commands, and drops its comments and redirection operators.
fn split(script: &str) -> Vec<String> {
    let mut commands = Vec::new();
    let mut command = String::new();
    // The closing character of each open quotation or substitution, with the innermost last.
    let mut open = Vec::new();
    let mut chars = script.chars().peekable();
    while let Some(c) = chars.next() {
        let within = open.last().copied();
        match (c, within) {
            _ if Some(c) == within => drop(open.pop()),
            (_, Some('\'')) => {}
            ('\\', _) => {
                // A backslash at the end of a line joins it to the next.
                command.extend(
                    chars.next().filter(|c| *c != '\n').into_iter().flat_map(|c| ['\\', c]),
                );
                continue;
            }
            ('(', _) if within == Some(')') || command.ends_with('$') => open.push(')'),
            ('"' | '`', _) | ('\'', None | Some(')' | '`')) => open.push(c),
            ('#', None) if command.chars().last().is_none_or(char::is_whitespace) => {
                while chars.next_if(|c| *c != '\n').is_some() {}
                continue;
            }
            ('<' | '>', None) => {
                chars.next_if_eq(&'&');
                command.push(' ');
                continue;
            }
            ('\n' | ';' | '&' | '|' | '(' | ')', None) => {
                commands.push(std::mem::take(&mut command));
                continue;
            }
            _ => {}
        }
        command.push(c);
    }
    commands.push(command);
    commands
}
