//! A container image's variables, working directory and user.

use std::path::Path;

use anyhow::{Error, Result};
use ukl_bundle::ImageSettings;
use ukl_image::{Config, Tree};
use ukl_manifest::User;

use crate::root::packages::accounts_of;

/// What `config` says, with the users and groups of `tree`.
pub fn read(tree: &Tree, config: &Config) -> Result<ImageSettings> {
    let mut settings = ImageSettings::default();
    settings.launch.accounts = accounts_of(tree);
    for variable in config.env().iter().flatten() {
        if let Some((name, value)) = variable.split_once('=') {
            settings.env.insert(name.into(), value.into());
        }
    }

    let workdir = Path::new("/").join(config.working_dir().as_deref().unwrap_or_default());
    if workdir.parent().is_some() {
        settings.workdir = Some(workdir.try_into().map_err(Error::msg)?);
    }
    settings.user = config.user().clone().filter(|user| !user.is_empty()).map(User::Named);
    Ok(settings)
}
