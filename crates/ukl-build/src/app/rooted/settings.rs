//! A container image's settings, but for its command.

use std::path::Path;
use std::time::Duration;

use anyhow::{Error, Result};
use ukl_bundle::{HealthCheck, ImageSettings};
use ukl_image::{Config, DockerHealth, Tree};
use ukl_manifest::User;

use crate::root::packages::accounts_of;

/// What `config` says, with the users and groups of `tree`.
pub fn read(tree: &Tree, config: &Config) -> Result<ImageSettings> {
    let process = &config.process;
    let mut settings = ImageSettings::default();
    settings.launch.accounts = accounts_of(tree);
    for variable in process.env().iter().flatten() {
        if let Some((name, value)) = variable.split_once('=') {
            settings.env.insert(name.into(), value.into());
        }
    }

    let workdir = Path::new("/").join(process.working_dir().as_deref().unwrap_or_default());
    if workdir.parent().is_some() {
        settings.workdir = Some(workdir.try_into().map_err(Error::msg)?);
    }
    settings.user = process.user().clone().filter(|user| !user.is_empty()).map(User::Named);
    let stop_signal = process.stop_signal().as_deref().filter(|name| !name.is_empty());
    settings.stop_signal = stop_signal.map(str::parse).transpose().map_err(Error::msg)?;
    settings.launch.volumes = process.volumes().clone().unwrap_or_default();
    settings.launch.volumes.sort();
    settings.launch.health = config.health.as_ref().and_then(health_check);
    Ok(settings)
}

/// The defaults are Docker's.
fn health_check(health: &DockerHealth) -> Option<HealthCheck> {
    let (kind, words) = health.test.split_first()?;
    let command = match kind.as_str() {
        "CMD" => words.to_vec(),
        "CMD-SHELL" => ["/bin/sh".into(), "-c".into(), words.join(" ")].into(),
        _ => return None,
    };
    let seconds = |nanos, default| {
        if nanos == 0 { default } else { Duration::from_nanos(nanos).as_secs_f64() }
    };
    Some(HealthCheck {
        command,
        interval: seconds(health.interval, 30.0),
        timeout: seconds(health.timeout, 30.0),
        start_period: seconds(health.start_period, 0.0),
        retries: if health.retries == 0 { 3 } else { health.retries },
    })
}
