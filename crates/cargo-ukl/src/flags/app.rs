//! The flags that say what to build, for every command that builds.

use std::ffi::OsString;
use std::path::{PathBuf, absolute};

use anyhow::{Result, bail, ensure};
use clap::Args;
use ukl_build::App;
use ukl_build::app::{self, Choices, Found};
use ukl_bundle::Bundle;
use ukl_host::Cache;
use ukl_manifest::{Build, Cargo, Kernel, KernelOption, KernelProfile, Mode, Origin, Source};

#[derive(Args, Debug)]
pub struct AppArgs {
    /// A bundled example, a folder with ukl.toml, a Cargo project, a C or C++ file, an
    /// executable, deb:PACKAGE[,PACKAGE...], a container image or docker://NAME:TAG, a Dockerfile, the output of `build --out`, or a snapshot
    #[arg(default_value = ".")]
    app: OsString,

    /// linux, base, bypass or shortcut [default: shortcut]
    #[arg(long)]
    mode: Option<Mode>,

    /// Use the debug kernel: lockdep, entry checks and full preemption
    #[arg(long)]
    debug_kernel: bool,

    /// Turn on an optional fast path: ret or nss
    #[arg(long, value_delimiter = ',')]
    option: Vec<KernelOption>,

    /// Add a set of drivers and features: hardware, firecracker or tracing
    #[arg(long, value_name = "PROFILE", value_delimiter = ',')]
    kernel_profile: Vec<KernelProfile>,

    /// Compile a C file of the application's as kernel code
    #[arg(long, value_name = "FILE")]
    kernel_source: Vec<PathBuf>,

    /// Add a Kconfig fragment
    #[arg(long, value_name = "FILE")]
    kernel_config: Vec<PathBuf>,

    /// The application's source as a tree, a tarball or URL#sha256=HEX, in place of its manifest's
    #[arg(long)]
    source: Option<Origin>,

    /// Leave out of the kernel what the application cannot use
    #[arg(long)]
    specialize: bool,

    /// Specialise the kernel, with what `learn` has recorded in place of what analysis cannot see
    #[arg(long, value_name = "FILE")]
    learned: Option<PathBuf>,

    /// A library that a prebuilt executable loads by itself, or a folder of them
    #[arg(long, value_name = "PATH")]
    library: Vec<PathBuf>,

    /// Ask the registry again for an image that is here already
    #[arg(long)]
    pull: bool,

    /// Which of several container images to take
    #[arg(long)]
    tag: Option<String>,

    /// A program of the container image or the packages, to run in place of their own
    #[arg(long, value_name = "PROGRAM")]
    entrypoint: Option<String>,

    #[command(flatten)]
    cargo: CargoArgs,
}

#[derive(Args, Debug, Default, PartialEq)]
#[command(next_help_heading = "Cargo projects")]
struct CargoArgs {
    /// The package to build
    #[arg(long, short)]
    package: Option<String>,
    /// The binary to build
    #[arg(long)]
    bin: Option<String>,
    /// Build with the release profile
    #[arg(long, short, conflicts_with = "profile")]
    release: bool,
    /// Build with this profile
    #[arg(long)]
    profile: Option<String>,
    /// Features to turn on
    #[arg(long, short = 'F')]
    features: Vec<String>,
    /// Turn on every feature
    #[arg(long)]
    all_features: bool,
    /// Leave the default features off
    #[arg(long)]
    no_default_features: bool,
    /// Fail if Cargo.lock would change
    #[arg(long)]
    locked: bool,
    /// Download nothing, for cargo or for ukl
    #[arg(long)]
    offline: bool,
}

impl AppArgs {
    /// The mode to build for.
    pub fn mode(&self) -> Mode {
        self.mode.unwrap_or_default()
    }

    /// Finds what APP names, with these flags over its manifest.
    pub fn find(&self, cache: &Cache) -> Result<Found> {
        if self.cargo.offline {
            cache.go_offline();
        }
        let choices = Choices {
            package: self.cargo.package.clone(),
            libraries: self.library.clone(),
            pull: self.pull,
            tag: self.tag.clone(),
            entrypoint: self.entrypoint.clone(),
        };
        let mut found = app::find(&self.app, &choices, cache)?;
        match &mut found {
            Found::App(app) => {
                self.apply_to_kernel(&mut app.manifest.kernel)?;
                self.apply_source(app)?;
                self.cargo.apply(app);
            }
            Found::Bundle(bundle) => self.check_unchanged(bundle)?,
        }
        Ok(found)
    }

    fn apply_to_kernel(&self, kernel: &mut Kernel) -> Result<()> {
        kernel.debug |= self.debug_kernel;
        if let Some(file) = &self.learned {
            kernel.learned = Some(absolute(file)?);
        }
        kernel.specialize |= self.specialize || kernel.learned.is_some();
        kernel.options.extend(&self.option);
        kernel.profiles.extend(&self.kernel_profile);
        for source in &self.kernel_source {
            kernel.sources.push(absolute(source)?);
        }
        for fragment in &self.kernel_config {
            kernel.config.push(absolute(fragment)?);
        }
        Ok(())
    }

    fn apply_source(&self, app: &mut App) -> Result<()> {
        let Some(origin) = self.source.clone() else { return Ok(()) };
        let manifest = &mut app.manifest;
        ensure!(
            matches!(manifest.build, Some(Build::Script { .. })),
            "--source needs a manifest with a build script"
        );
        let patches = manifest.source.take().map(|old| old.patches).unwrap_or_default();
        manifest.source = Some(Source { patches, ..origin.into() });
        Ok(())
    }

    /// A bundle is already built, so a request to build it otherwise must not pass unnoticed.
    fn check_unchanged(&self, bundle: &Bundle) -> Result<()> {
        let dir = bundle.dir().display();
        if let Some(mode) = self.mode
            && mode != bundle.mode
        {
            bail!(
                "{dir} was built for {} mode, not {mode}; build it again with --mode {mode}",
                bundle.mode
            );
        }
        let has_build_flags = self.debug_kernel
            || self.specialize
            || self.learned.is_some()
            || !self.option.is_empty()
            || !self.kernel_profile.is_empty()
            || !self.kernel_source.is_empty()
            || !self.kernel_config.is_empty()
            || !self.library.is_empty()
            || self.source.is_some()
            || self.cargo != CargoArgs::default();
        ensure!(!has_build_flags, "{dir} is already built, so it takes no build options");
        Ok(())
    }
}

impl CargoArgs {
    /// Features are added to the manifest's. Every other flag takes the place of its key.
    fn apply(&self, app: &mut App) {
        let manifest = std::mem::take(&mut app.manifest.cargo);
        let profile = if self.release { Some("release".to_owned()) } else { self.profile.clone() };
        app.manifest.cargo = Cargo {
            package: self.package.clone().or(manifest.package),
            bin: self.bin.clone().or(manifest.bin),
            profile: profile.or(manifest.profile),
            features: [manifest.features, self.features.clone()].concat(),
            all_features: self.all_features || manifest.all_features,
            no_default_features: self.no_default_features || manifest.no_default_features,
        };
        if self.locked {
            app.cargo_flags.push("--locked".into());
        }
        if self.offline {
            app.cargo_flags.push("--offline".into());
        }
    }
}
