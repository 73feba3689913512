//! What an application says about how to run it. A bundle stores this, and flags override it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use ukl_manifest::{GuestPath, Run, Size};

/// An application's own settings, from its manifest and its container image.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Defaults {
    /// The settings that a manifest's `[run]` table can hold.
    pub run: Run,
    /// The image's command.
    pub launch: Launch,
    /// Whether the guest's files are a container image's, which brings its own shell.
    pub is_image: bool,
}

/// How an application from a container image starts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Launch {
    /// The words before the user's arguments. Without any, that is the application's path.
    pub command: Vec<String>,
    /// The arguments if the user gives none.
    pub default_args: Vec<String>,
    /// The command is a script that starts the application.
    pub launcher: bool,
}

/// What a container image's configuration says about running it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ImageSettings {
    /// Its entrypoint and command.
    pub launch: Launch,
    /// Its variables.
    pub env: BTreeMap<String, String>,
    /// Its working directory.
    pub workdir: Option<GuestPath>,
    /// Its user and group.
    pub user: Option<(u32, u32)>,
    /// Enough memory for the application and the image's files.
    pub memory: Option<Size>,
}

impl Defaults {
    /// Where both have a setting, the manifest's wins over the image's. An image that APP names
    /// has an empty manifest.
    pub fn merge(manifest: Run, image: Option<ImageSettings>) -> Self {
        let is_image = image.is_some();
        let image = image.unwrap_or_default();

        let mut env = image.env;
        env.extend(manifest.env);
        let run = Run {
            env,
            workdir: manifest.workdir.or(image.workdir),
            user: manifest.user.or(image.user),
            memory: manifest.memory.or(image.memory),
            ..manifest
        };
        Self { run, launch: image.launch, is_image }
    }
}
