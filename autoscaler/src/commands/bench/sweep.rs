//! From the command line's commands and parameters to the list of benchmarks.

use std::collections::BTreeMap;

use gpuscale_bench::{Benchmark, Input};

use crate::input::InputError;

const MOST_COMBINATIONS: usize = 1000;

type Values = BTreeMap<String, String>;

#[derive(clap::Args)]
pub(super) struct Sweep {
    /// The program and its arguments. One quoted string with spaces goes to the shell
    #[arg(last = true, value_name = "COMMAND", required_unless_present = "command")]
    words: Vec<String>,
    /// A shell command to measure; repeat it to run several, interleaved
    #[arg(long, short, value_name = "COMMAND")]
    command: Vec<String>,
    /// A shell command to run before each run, untimed
    #[arg(long, short, value_name = "COMMAND")]
    prepare: Option<String>,
    /// Record the size and hash of a file that the command reads; may be repeated
    #[arg(long, value_name = "FILE")]
    input: Vec<String>,
    /// Measure once for each of the comma-separated values, put in place of {NAME}; may be repeated
    #[arg(long, short = 'L', num_args = 2, value_names = ["NAME", "VALUES"])]
    parameter_list: Vec<String>,
}

impl Sweep {
    pub(super) fn benchmarks(&self) -> Result<Vec<Benchmark>, InputError> {
        let mut benchmarks = Vec::new();
        let mut hashed = BTreeMap::<String, Input>::new();
        for parameters in self.combinations()? {
            let fill = |text: &String| filled(text, &parameters);
            let mut inputs = Vec::new();
            for path in self.input.iter().map(fill) {
                if !hashed.contains_key(&path) {
                    let input = Input::read(path.as_ref()).map_err(|error| {
                        InputError::new(&path, format!("cannot read it: {error}"))
                    })?;
                    hashed.insert(path.clone(), input);
                }
                inputs.push(hashed[&path].clone());
            }
            let direct =
                (!self.words.is_empty()).then(|| direct(self.words.iter().map(fill).collect()));
            for (command, words) in self.command.iter().map(fill).map(in_shell).chain(direct) {
                benchmarks.push(Benchmark {
                    command,
                    words,
                    prepare: self.prepare.as_ref().map(fill),
                    parameters: parameters.clone(),
                    inputs: inputs.clone(),
                });
            }
        }
        Ok(benchmarks)
    }

    fn combinations(&self) -> Result<Vec<Values>, InputError> {
        let mut all = vec![Values::new()];
        for [name, values] in self.parameter_list.as_chunks().0 {
            let refuse = |why: &str| Err(InputError::new(format!("--parameter-list {name}"), why));
            let mut texts = self.words.iter().chain(&self.command).chain(&self.prepare);
            if !texts.any(|text| text.contains(&format!("{{{name}}}"))) {
                return refuse(&format!("no command has {{{name}}} in it"));
            }
            if all.iter().any(|earlier| earlier.contains_key(name)) {
                return refuse("it is given twice");
            }
            if all.len() * values.split(',').count() > MOST_COMBINATIONS {
                return refuse(&format!("that makes over {MOST_COMBINATIONS} combinations"));
            }
            let with = |earlier: &Values, value: &str| {
                earlier.clone().into_iter().chain([(name.clone(), value.trim().into())]).collect()
            };
            all = all.iter().flat_map(|e| values.split(',').map(|value| with(e, value))).collect();
        }
        Ok(all)
    }
}

fn filled(text: &str, parameters: &Values) -> String {
    parameters
        .iter()
        .fold(text.into(), |text, (name, value)| text.replace(&format!("{{{name}}}"), value))
}

/// The command as it is shown, and as it is started.
fn in_shell(command: String) -> (String, Vec<String>) {
    (command.clone(), vec!["sh".into(), "-c".into(), command])
}

fn direct(words: Vec<String>) -> (String, Vec<String>) {
    if let [only] = &words[..]
        && only.contains(' ')
        && !std::path::Path::new(only).exists()
    {
        return in_shell(only.clone());
    }
    let plain = |c: char| c.is_alphanumeric() || "-_./=:,+@%".contains(c);
    let quoted = |word: &String| match !word.is_empty() && word.chars().all(plain) {
        true => word.clone(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    };
    (words.iter().map(quoted).collect::<Vec<_>>().join(" "), words)
}
