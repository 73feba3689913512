//! The `[build]` table.

use std::path::PathBuf;

use serde::Deserialize;

/// How to turn the source into an executable.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "RawBuild")]
pub enum Build {
    /// Compile these files and link them.
    Sources {
        /// C, C++ and assembly files.
        sources: Vec<PathBuf>,
        /// Flags for compiling.
        flags: Vec<String>,
        /// Flags for linking.
        link_flags: Vec<String>,
    },
    /// Run the application's own build system.
    Script {
        /// Shell commands.
        script: Vec<String>,
        /// The executable that they make.
        output: PathBuf,
    },
    /// Take a prebuilt executable.
    Executable {
        /// The file.
        executable: PathBuf,
        /// Libraries that it loads by itself, or folders of them.
        libraries: Vec<PathBuf>,
    },
}

/// The table as it is written, with the keys of all three forms.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct RawBuild {
    sources: Option<Vec<PathBuf>>,
    flags: Option<Vec<String>>,
    link_flags: Option<Vec<String>>,
    script: Option<Vec<String>>,
    output: Option<PathBuf>,
    executable: Option<PathBuf>,
    libraries: Option<Vec<PathBuf>>,
}

impl TryFrom<RawBuild> for Build {
    type Error = &'static str;

    fn try_from(raw: RawBuild) -> Result<Self, Self::Error> {
        match raw {
            RawBuild {
                sources: Some(sources),
                flags,
                link_flags,
                script: None,
                output: None,
                executable: None,
                libraries: None,
            } if !sources.is_empty() => Ok(Self::Sources {
                sources,
                flags: flags.unwrap_or_default(),
                link_flags: link_flags.unwrap_or_default(),
            }),
            RawBuild {
                script: Some(script),
                output: Some(output),
                sources: None,
                flags: None,
                link_flags: None,
                executable: None,
                libraries: None,
            } => Ok(Self::Script { script, output }),
            RawBuild {
                executable: Some(executable),
                libraries,
                sources: None,
                flags: None,
                link_flags: None,
                script: None,
                output: None,
            } => Ok(Self::Executable { executable, libraries: libraries.unwrap_or_default() }),
            _ => Err("[build] needs one of: `sources` (with any `flags` and `link-flags`); \
                      `script` and `output`; `executable` (with any `libraries`)"),
        }
    }
}
