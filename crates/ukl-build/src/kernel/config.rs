//! Kconfig fragments, merged and then held to account.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use ukl_host::files;

const UNSET: &str = "n";
const BYTE_ORDER_MARK: char = '\u{feff}';

/// The options that the fragments ask for, by name.
#[derive(Debug, Default)]
pub struct Config(BTreeMap<String, Wanted>);

#[derive(Debug)]
struct Wanted {
    value: String,
    /// The file and line that asked for it.
    place: String,
}

impl Config {
    /// Reads fragments. A later one overrides an earlier.
    pub fn merge(fragments: impl Iterator<Item = PathBuf>) -> Result<Self> {
        let mut config = Self::default();
        for path in fragments {
            config.add(&path.display().to_string(), &files::read_text(&path)?)?;
        }
        Ok(config)
    }

    fn add(&mut self, file: &str, text: &str) -> Result<()> {
        let text = text.trim_start_matches(BYTE_ORDER_MARK);
        for (index, line) in text.lines().map(str::trim).enumerate() {
            let place = format!("{file}:{}", index + 1);
            if let Some((name, value)) = option(line) {
                self.0.insert(name.to_owned(), Wanted { value: value.to_owned(), place });
            } else if !line.is_empty() && !line.starts_with('#') {
                bail!("{place}: `{line}` is not an option: write CONFIG_NAME=VALUE");
            }
        }
        Ok(())
    }

    /// Fails unless Kconfig's result has every option as it was asked for.
    pub fn check(&self, result: &str) -> Result<()> {
        let actual: BTreeMap<_, _> = result.lines().filter_map(option).collect();
        let mut dropped = String::new();
        for (name, Wanted { value, place }) in &self.0 {
            let got = actual.get(name.as_str()).copied().unwrap_or(UNSET);
            if got != value {
                dropped += &format!("\n  {place}: {name}={value} became {got}");
            }
        }
        ensure!(
            dropped.is_empty(),
            "Kconfig dropped options. Each is misspelt, or lacks or conflicts with another:{dropped}"
        );
        Ok(())
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, Wanted { value, .. }) in &self.0 {
            if value == UNSET {
                writeln!(f, "# {name} is not set")?;
            } else {
                writeln!(f, "{name}={value}")?;
            }
        }
        Ok(())
    }
}

/// The name and the value of the option that `line` sets or unsets.
fn option(line: &str) -> Option<(&str, &str)> {
    let unset = line.strip_prefix("# ").and_then(|rest| rest.strip_suffix(" is not set"));
    let (name, value) = match unset {
        Some(name) => (name, UNSET),
        None => line.split_once('=')?,
    };
    if name.starts_with("CONFIG_") { Some((name.trim(), value.trim())) } else { None }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_fragments_win_and_losses_are_named() {
        let mut config = Config::default();
        config.add("ours", "CONFIG_A=y\nCONFIG_B=y\n# CONFIG_C is not set\n").unwrap();
        config.add("yours", "\u{feff}# a comment\r\nCONFIG_A=n\r\nCONFIG_D=64\r\n").unwrap();
        config.check("CONFIG_B=y\nCONFIG_D=64\nCONFIG_E=y\n").unwrap();

        let message = config.check("CONFIG_B=y\nCONFIG_C=y\n").unwrap_err().to_string();
        assert!(message.ends_with("ours:3: CONFIG_C=n became y\n  yours:3: CONFIG_D=64 became n"));
        assert!(config.add("typo", "\nEXT4=y").unwrap_err().to_string().starts_with("typo:2:"));
    }
}
