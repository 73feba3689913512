//! What a container image says about running it.

use serde::{Deserialize, Serialize};

/// An image's configuration.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Config {
    /// All that OCI defines.
    #[serde(flatten)]
    pub process: oci_spec::image::Config,
    /// Docker's HEALTHCHECK.
    #[serde(rename = "Healthcheck")]
    pub health: Option<DockerHealth>,
}

/// A health check, as Docker stores it. Times are in nanoseconds, and 0 means the default.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
#[allow(missing_docs)]
pub struct DockerHealth {
    /// `CMD` and the words, `CMD-SHELL` and a script, or `NONE`.
    pub test: Vec<String>,
    pub interval: u64,
    pub timeout: u64,
    pub start_period: u64,
    pub retries: u32,
}
