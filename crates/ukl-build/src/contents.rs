//! What goes into a bundle.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Error, Result};
use ukl_bundle::Defaults;
use ukl_host::tools;
use ukl_image::FileCopy;
use ukl_manifest::{CaRoots, Feature, GuestPath, Kernel, Run};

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
    /// The kernel. Its `keep` has gone into `features`, and is not read again.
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
        let defaults = self.defaults();
        let host_programs = self.host_programs(&defaults);
        let has_other_programs = defaults.is_image || !host_programs.is_empty();
        let prebuilt = self.prebuilt.clone().unwrap_or_default();
        Ok(Contents {
            programs: vec![program],
            libraries: prebuilt.libraries,
            kernel: self.manifest.kernel.clone(),
            layer: prebuilt.layer,
            files: self.files(&host_programs)?,
            features: self.features(&defaults.run, has_other_programs),
            defaults,
        })
    }

    /// The programs of the host's that the guest gets a copy of.
    fn host_programs(&self, defaults: &Defaults) -> Vec<&str> {
        let mut names: Vec<_> = self.manifest.programs.iter().map(String::as_str).collect();
        let has_commands = !defaults.run.startup.is_empty() || !defaults.run.beside.is_empty();
        // An image brings its own shell.
        if has_commands && !defaults.is_image {
            names.push("/bin/sh");
        }
        names
    }

    /// The host's files, by their path in the guest. The manifest's `[files]` win over the rest.
    fn files(&self, host_programs: &[&str]) -> Result<BTreeMap<GuestPath, PathBuf>> {
        let mut copies = Vec::new();
        for name in host_programs {
            copies.extend(ukl_image::program_files(name)?);
        }
        if let Some(host) = self.ca_roots()? {
            copies.push(FileCopy { host, guest: CA_ROOTS[0].into() });
        }

        let mut files = BTreeMap::new();
        for FileCopy { host, guest } in copies {
            files.insert(GuestPath::try_from(guest).map_err(Error::msg)?, host);
        }
        files.extend(self.manifest.files.clone());
        Ok(files)
    }

    /// The host's file of certificates, if the manifest asks for one.
    fn ca_roots(&self) -> Result<Option<PathBuf>> {
        match &self.manifest.ca_roots {
            CaRoots::Host(false) => Ok(None),
            CaRoots::Host(true) => {
                let path = CA_ROOTS.into_iter().find_map(tools::find).context(
                    "`ca-roots` is true, but this host has none; install ca-certificates, or name a file",
                )?;
                Ok(Some(path))
            }
            CaRoots::File(path) => Ok(Some(path.clone())),
        }
    }

    /// What the manifest keeps, what the guest needs, and what the application's settings imply.
    fn features(&self, run: &Run, has_other_programs: bool) -> BTreeSet<Feature> {
        let mut features = &self.manifest.kernel.keep | &self.needs;
        if has_other_programs {
            features.insert(Feature::Neighbours);
        }
        if !run.volumes.is_empty() {
            features.insert(Feature::Volumes);
        }
        let tunes_network = run.sysctls.keys().any(|name| name.starts_with("net"));
        // Init needs a socket to start a process with a user or limits.
        let init_needs_socket = run.user.is_some() || !run.limits.is_empty();
        if tunes_network || init_needs_socket {
            features.insert(Feature::Network);
        }
        features
    }
}
