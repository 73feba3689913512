//! What goes into a bundle.

use std::collections::BTreeSet;
use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Error, Result};
use ukl_bundle::Defaults;
use ukl_host::tools;
use ukl_image::companions::{self, Code};
use ukl_image::{Additions, FileCopy};
use ukl_manifest::{CaRoots, Feature, Kernel, Run};

use crate::{App, Program, Root};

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
    /// The guest's root on disk.
    pub root: Option<Root>,
    /// Whether `programs` and `libraries` are copies of that root's files.
    pub is_in_root: bool,
    /// Other files.
    pub files: Additions,
    /// What the application may load as it runs.
    pub companions: Vec<FileCopy>,
    /// The application's own settings for running it.
    pub defaults: Defaults,
    /// What a specialised kernel must have, whatever the application's calls show.
    pub features: BTreeSet<Feature>,
}

impl Contents {
    /// Whether every byte of memory counts, since the kernel is specialised for this program alone.
    pub(crate) fn is_bare(&self) -> bool {
        let is_alone =
            self.kernel.learned.is_none() && !self.features.contains(&Feature::Neighbours);
        self.kernel.specialize && is_alone
    }

    /// What `programs` and `libraries` may load. Those of the host's have their paths in the guest.
    fn find_companions(&self) -> Result<Vec<FileCopy>> {
        let files = self.programs.iter().chain(&self.libraries);
        let loaded = files.map(Program::load).collect::<Result<Vec<_>>>()?;
        let paths: Vec<_> = loaded.iter().map(|file| file.program.guest_path()).collect();
        let mut code = Vec::new();
        for (file, path) in loaded.iter().zip(&paths) {
            // The object has none of glibc, so it shows what the application itself asks for.
            let data = file.trailer().map_or(file.data.as_slice(), |trailer| trailer.object);
            code.push(Code { path, data });
        }
        let mut copies = companions::find(&code);
        copies.retain(|copy| !paths.contains(&copy.guest));
        Ok(copies)
    }
}

impl App {
    /// The application's own settings for running it.
    pub fn defaults(&self) -> Defaults {
        let image = self.root.as_ref().map(|(_, rooted)| rooted.settings.clone());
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
        let mut contents = Contents {
            programs: vec![program],
            kernel: self.manifest.kernel.clone(),
            files: self.files(&host_programs)?,
            features: self.features(&defaults.run, has_other_programs),
            defaults,
            ..Contents::default()
        };

        if let Some((root, rooted)) = &self.root {
            contents.root = Some(root.clone());
            contents.is_in_root = !rooted.code.is_empty();
            contents.libraries = rooted.code.iter().skip(1).cloned().collect();
            return Ok(contents);
        }
        if let Some(prebuilt) = &self.prebuilt {
            let libraries = prebuilt.libraries(self.library_folders())?;
            contents.libraries = libraries.files;
            contents.files.aliases = libraries.aliases;
        }
        if !contents.is_bare() {
            contents.companions = contents.find_companions()?;
        }
        Ok(contents)
    }

    /// The folders of the guest's `LD_LIBRARY_PATH`.
    fn library_folders(&self) -> Vec<PathBuf> {
        let of_manifest = self.manifest.run.env.get("LD_LIBRARY_PATH").map(OsString::from);
        let text = self.library_path.clone().or(of_manifest).unwrap_or_default();
        env::split_paths(&text).filter(|folder| folder.is_absolute()).collect()
    }

    /// The programs of the host's that the guest gets a copy of.
    fn host_programs(&self, defaults: &Defaults) -> Vec<&str> {
        let mut names: Vec<_> = self.manifest.programs.iter().map(String::as_str).collect();
        let Run { startup, setup, beside, .. } = &defaults.run;
        let has_commands = [startup, setup, beside].iter().any(|commands| !commands.is_empty());
        // A root brings its own shell.
        if has_commands && !defaults.is_image {
            names.push("/bin/sh");
        }
        names
    }

    /// The host's files. The manifest's `[files]` win over the rest.
    fn files(&self, host_programs: &[&str]) -> Result<Additions> {
        let mut additions = Additions::default();
        for name in host_programs {
            additions.programs.extend(ukl_image::program_files(name)?);
        }
        if let Some(host) = self.ca_roots()? {
            additions.files.push(FileCopy { host, guest: CA_ROOTS[0].into() });
        }
        for (destination, host) in &self.manifest.files {
            let guest = destination.for_source(host).map_err(Error::msg)?;
            additions.files.push(FileCopy { host: host.clone(), guest: guest.as_path().into() });
        }
        Ok(additions)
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
        // What was learned covers the programs that the application starts.
        if has_other_programs && self.manifest.kernel.learned.is_none() {
            features.insert(Feature::Neighbours);
        }
        if !run.volumes.is_empty() || self.root.is_some() {
            features.insert(Feature::Volumes);
        }
        let tunes_network = run.sysctls.keys().any(|name| name.starts_with("net"));
        // Init needs a socket to start a process with a user or limits.
        let init_needs_socket = run.user.is_some() || !run.limits.is_empty();
        if tunes_network
            || init_needs_socket
            || self.root.is_some()
            || features.contains(&Feature::Shares)
        {
            features.insert(Feature::Network);
        }
        features
    }
}
