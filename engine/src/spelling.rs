//! Suggestions for misspelt names.

/// The candidate that `written` most likely meant, if any is close.
pub fn nearest<'a>(
    written: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let written = written.to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (similarity(&written, &candidate.to_lowercase()), candidate))
        .filter(|(score, _)| *score >= 0.75)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

/// Jaro-Winkler is best on long names, and edit distance on swapped letters in short ones.
fn similarity(a: &str, b: &str) -> f64 {
    let by_edits = if strsim::damerau_levenshtein(a, b) == 1 { 0.9 } else { 0.0 };
    strsim::jaro_winkler(a, b).max(by_edits)
}

/// "unknown tier `h10`; did you mean `h100`?", or the full list when nothing is close.
pub fn unknown<'a>(what: &str, written: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    match nearest(written, known.iter().copied()) {
        Some(meant) => format!("unknown {what} `{written}`; did you mean `{meant}`?"),
        None if known.is_empty() => format!("unknown {what} `{written}`; none is defined"),
        None => format!("unknown {what} `{written}`; expected one of {}", known.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_typo_gets_the_nearest_name() {
        let keys = ["duty_cycle", "memory", "min", "max"];
        assert_eq!(nearest("duty_cylce", keys), Some("duty_cycle"));
        assert_eq!(nearest("dutyCycle", keys), Some("duty_cycle"));
        assert_eq!(nearest("amx", keys), Some("max"));
    }

    #[test]
    fn an_unrelated_word_gets_the_list() {
        assert_eq!(
            unknown("tier", "zebra", ["h100", "t4"]),
            "unknown tier `zebra`; expected one of h100, t4"
        );
    }
}
