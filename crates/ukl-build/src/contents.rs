//! What goes into a bundle.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use ukl_bundle::Defaults;
use ukl_host::tools;
use ukl_manifest::{CaRoots, Feature, GuestPath, Kernel};

use crate::{App, Program};

/// Where Debian, Fedora and openSUSE keep their certificates. The guest uses the first.
const CA_ROOTS: [&str; 3] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
];

/// What goes into a bundle.
#[derive(Clone, Debug, Default)]
pub struct Contents {
    /// The executables that run in ring 0. The first is the application.
    pub programs: Vec<Program>,
    /// Their loader and shared libraries.
    pub libraries: Vec<Program>,
    /// The kernel.
    pub kernel: Kernel,
    /// A container image's other files, as a layer.
    pub layer: Option<PathBuf>,
    /// Other files, by their path in the guest.
    pub files: BTreeMap<GuestPath, PathBuf>,
    /// The application's own settings for running it.
    pub defaults: Defaults,
    /// What a specialised kernel must have, whatever the application's calls show.
    pub features: BTreeSet<Feature>,
}

impl App {
    /// The application's own settings for running it.
    pub fn defaults(&self) -> Defaults {
        let image = self.prebuilt.as_ref().and_then(|prebuilt| prebuilt.image.clone());
        let mut defaults = Defaults::merge(self.manifest.run.clone(), image);
        if self.manifest.ca_roots != CaRoots::Host(false) {
            defaults.run.env.entry("SSL_CERT_FILE".into()).or_insert(CA_ROOTS[0].into());
        }
        defaults
    }

    /// What goes into this application's bundle.
    pub fn contents(&self, program: Program) -> Result<Contents> {
        let manifest = &self.manifest;
        let prebuilt = self.prebuilt.clone().unwrap_or_default();
        let defaults = self.defaults();
        let run = &defaults.run;
        let mut files = Vec::new();

        let shell = (run.startup.len() + run.beside.len() > 0).then_some("/bin/sh");
        let has_shell = defaults.is_image;
        for name in manifest.programs.iter().map(String::as_str).chain(shell.filter(|_| !has_shell))
        {
            files.extend(
                ukl_image::program_files(name)?.into_iter().map(|file| (file.host, file.guest)),
            );
        }
        let mut features = &manifest.kernel.keep | &self.needs;
        features.extend((has_shell || !files.is_empty()).then_some(Feature::Neighbours));
        features.extend((!run.volumes.is_empty()).then_some(Feature::Volumes));
        features.extend(
            run.sysctls.keys().any(|name| name.starts_with("net")).then_some(Feature::Network),
        );

        // Init needs a socket to start a process with these.
        features.extend((run.user.is_some() || !run.limits.is_empty()).then_some(Feature::Network));

        let roots = match &manifest.ca_roots {
            CaRoots::Host(false) => None,
            CaRoots::Host(true) => Some(CA_ROOTS.into_iter().find_map(tools::find).context(
                "`ca-roots` is true, but this host has none; install ca-certificates, or name a file",
            )?),
            CaRoots::File(path) => Some(path.clone()),
        };
        if let Some(roots) = roots {
            files.push((roots, CA_ROOTS[0].into()));
        }

        let by_guest_path = |(host, guest): (PathBuf, PathBuf)| {
            Ok((guest.try_into().map_err(|why: String| anyhow!(why))?, host))
        };
        let mut files = files.into_iter().map(by_guest_path).collect::<Result<BTreeMap<_, _>>>()?;
        files.extend(manifest.files.clone());
        Ok(Contents {
            programs: vec![program],
            libraries: prebuilt.libraries,
            kernel: manifest.kernel.clone(),
            layer: prebuilt.layer,
            files,
            defaults,
            features,
        })
    }
}
