//! What an application says about how to run it. A bundle stores this, and flags override it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use ukl_manifest::{Run, Signal, User, Workdir};

use crate::Accounts;

/// An application's own settings, from its manifest and its container image.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Defaults {
    /// The settings that a manifest's `[run]` table can hold.
    pub run: Run,
    /// The image's command.
    pub launch: Launch,
    /// Whether the guest has a whole root, from an image or from packages, and so its own shell.
    pub is_image: bool,
}

/// How an application starts in a root from a container image or from packages.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Launch {
    /// The words before the user's arguments. Without any, that is the application's path.
    pub command: Vec<String>,
    /// The arguments if the user gives none.
    pub default_args: Vec<String>,
    /// The image has no entrypoint, so arguments that begin with a program replace the command.
    pub is_replaceable: bool,
    /// The command is a script that starts the application.
    pub launcher: bool,
    /// The root's users and groups.
    pub accounts: Accounts,
    /// The image's HEALTHCHECK.
    pub health: Option<HealthCheck>,
    /// The folders in which the image says that it keeps data.
    pub volumes: Vec<String>,
}

/// A command that succeeds while the application works. Times are in seconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HealthCheck {
    /// The program, then its arguments.
    pub command: Vec<String>,
    /// The pause between two checks.
    pub interval: f64,
    /// How long one may take.
    pub timeout: f64,
    /// How long the application may take to start.
    pub start_period: f64,
    /// The failures in a row that make it unhealthy.
    pub retries: u32,
}

/// What a container image's configuration says about running it. Packages get the like.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ImageSettings {
    /// Its entrypoint and command.
    pub launch: Launch,
    /// Its variables.
    pub env: BTreeMap<String, String>,
    /// Its working directory.
    pub workdir: Option<Workdir>,
    /// Its user and group.
    pub user: Option<User>,
    /// Its STOPSIGNAL.
    pub stop_signal: Option<Signal>,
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
            stop_signal: manifest.stop_signal.or(image.stop_signal),
            ..manifest
        };
        Self { run, launch: image.launch, is_image }
    }
}
