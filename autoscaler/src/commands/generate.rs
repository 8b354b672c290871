//! `gpuscale generate`: what is made from the code for packages and editors.

use std::fs;
use std::path::PathBuf;

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, Exit};

#[derive(clap::Args)]
pub(super) struct Options {
    /// Gets the rule files' JSON Schema, and a folder of man pages and shell completions for each binary
    folder: PathBuf,
}

impl Options {
    pub(super) fn run(self) -> anyhow::Result<Exit> {
        for mut command in [Cli::command(), gpuscale_exporter::cli::Options::command()] {
            let name = command.get_name().to_string();
            let folder = self.folder.join(&name);
            fs::create_dir_all(&folder)?;
            clap_mangen::generate_to(command.clone(), &folder)?;
            for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
                clap_complete::generate_to(shell, &mut command, &name, &folder)?;
            }
        }
        fs::write(self.folder.join("schema.json"), format!("{:#}\n", crate::config::schema()))?;
        Ok(Exit::Done)
    }
}
