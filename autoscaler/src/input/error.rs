use std::fmt;

/// Something wrong in a user's file or flags. It ends a command with status 2.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct InputError {
    /// `file:line:column`, or as much of it as is known.
    place: String,
    message: String,
    excerpt: String,
}

impl InputError {
    pub(crate) fn new(place: impl fmt::Display, message: impl fmt::Display) -> Self {
        Self { place: place.to_string(), message: message.to_string(), excerpt: String::new() }
    }

    pub(crate) fn message(&self) -> &str {
        &self.message
    }

    pub(crate) fn place(&self) -> &str {
        &self.place
    }

    /// An error that shows the offending line. `line` and `column` count from 1.
    pub(super) fn in_text(
        file: &str,
        text: &str,
        line: usize,
        column: usize,
        message: impl fmt::Display,
    ) -> Self {
        const CONTEXT: usize = 100;
        let source = text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
        let skipped = column.saturating_sub(CONTEXT);
        let shown = hide_secrets(source)
            .chars()
            .skip(skipped)
            .take(2 * CONTEXT)
            .map(printable)
            .collect::<String>();
        let (margin, indent) =
            (" ".repeat(line.to_string().len()), " ".repeat(column.saturating_sub(skipped + 1)));
        Self {
            place: format!("{file}:{line}:{column}"),
            message: message.to_string(),
            excerpt: format!("\n {line} | {shown}\n {margin} | {indent}^"),
        }
    }
}

fn printable(character: char) -> char {
    if character.is_control() { ' ' } else { character }
}

/// Stars out what looks like a secret written in place, since a reload's error goes to the log.
fn hide_secrets(line: &str) -> String {
    const BEFORE_SECRET: [&str; 8] = [
        "password:",
        "bearer:",
        "bearer ",
        "token:",
        "secret:",
        "authorization:",
        "token=",
        "key=",
    ];
    let lower = line.to_ascii_lowercase();
    let userinfo = lower.find("://").and_then(|at| Some(at + 3..at + lower[at..].rfind('@')?));
    let value = BEFORE_SECRET
        .iter()
        .filter_map(|key| Some(lower.find(key)? + key.len()))
        .min()
        .map(|at| at..line.len());
    let hidden =
        |at: usize| [&userinfo, &value].into_iter().flatten().any(|range| range.contains(&at));
    line.char_indices()
        .map(|(at, character)| if hidden(at) && character != ' ' { '*' } else { character })
        .collect()
}

impl fmt::Display for InputError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}{}", self.place, self.message, self.excerpt)
    }
}

impl std::error::Error for InputError {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_shows_the_line_and_points_at_the_column() {
        let error = InputError::in_text("r.yaml", "a: 1\nb: oops\n", 2, 4, "bad");
        assert_eq!(error.to_string(), "r.yaml:2:4: bad\n 2 | b: oops\n   |    ^");
    }

    #[test]
    fn a_secret_on_the_offending_line_is_hidden() {
        for line in [
            "url: https://me:hunter2@host",
            "basic_auth: {password: hunter2}",
            "bearer_token: hunter2",
            "auth: {bearer: hunter2}",
        ] {
            assert!(
                !InputError::in_text("r.yaml", line, 1, 1, "bad").to_string().contains("hunter2")
            );
        }
    }
}
