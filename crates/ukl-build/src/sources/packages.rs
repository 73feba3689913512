//! The files of Debian's binary packages, without installing them.

use std::path::PathBuf;

use anyhow::Result;
use ukl_host::Key;

use super::unpack::unpack_deb;
use crate::{Builder, recipe};

impl Builder<'_> {
    /// A folder that holds the files of `packages`, but not those of their dependencies.
    pub fn unpack_packages(&self, packages: &[&str]) -> Result<PathBuf> {
        let mut debs = Vec::new();
        let mut inputs = Key::default();
        for package in packages {
            let deb = self.deb_from_apt(package)?;
            inputs = inputs.with_name(&deb);
            debs.push(deb);
        }
        let title = format!("Unpacking {}", packages.join(", "));
        recipe::PACKAGES.entry(self.cache, inputs, &title, |job, out| {
            debs.iter().try_for_each(|deb| unpack_deb(job, deb, out))
        })
    }
}
