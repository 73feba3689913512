//! The arguments that say what to build, for every command that builds.

use std::ffi::OsString;
use std::path::{PathBuf, absolute};

use anyhow::{Result, bail, ensure};
use clap::Args;
use ukl_build::app::{self, Choices, Found};
use ukl_build::{App, Bundle};
use ukl_host::Cache;
use ukl_host::tools::{self, Tool};
use ukl_manifest::{Build, Cargo, KernelOption, KernelProfile, Mode, Origin, Source};

use crate::{Global, Ui, report};

#[derive(Args, Debug)]
pub struct AppArgs {
    /// A bundled example, a folder with ukl.toml, a Cargo project, a C or C++ file, an
    /// executable, a container image, or the output of `build --out`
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

    /// Add a set of drivers and features: hardware or tracing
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

    /// A library that a finished executable loads by itself, or a folder of them
    #[arg(long, value_name = "PATH")]
    library: Vec<PathBuf>,

    /// Which of several container images to take
    #[arg(long)]
    tag: Option<String>,

    /// A program in the container image, to run in place of its own command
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
    /// Keep cargo off the network
    #[arg(long)]
    offline: bool,
}

/// An application that has been found and checked, but perhaps not built.
pub struct Target {
    pub found: Found,
    pub mode: Mode,
}

impl AppArgs {
    pub fn find(self, cache: &Cache) -> Result<Target> {
        let choices = Choices {
            package: self.cargo.package.clone(),
            libraries: self.library.clone(),
            tag: self.tag.clone(),
            entrypoint: self.entrypoint.clone(),
        };
        let mut found = app::find(&self.app, &choices, cache)?;
        let mode = self.mode;
        match &mut found {
            Found::App(app) => self.apply(app)?,
            Found::Bundle(bundle) => self.check_unchanged(bundle)?,
        }
        Ok(Target { found, mode: mode.unwrap_or_default() })
    }

    fn apply(self, app: &mut App) -> Result<()> {
        let manifest = &mut app.manifest;
        manifest.kernel.debug |= self.debug_kernel;
        manifest.kernel.specialize |= self.specialize;
        manifest.kernel.options.extend(self.option);
        manifest.kernel.profiles.extend(self.kernel_profile);
        for source in self.kernel_source {
            manifest.kernel.sources.push(absolute(source)?);
        }
        for fragment in self.kernel_config {
            manifest.kernel.config.push(absolute(fragment)?);
        }
        if let Some(origin) = self.source {
            ensure!(
                matches!(manifest.build, Some(Build::Script { .. })),
                "--source needs a manifest with a build script"
            );
            let patches = manifest.source.take().map(|old| old.patches).unwrap_or_default();
            manifest.source = Some(Source { origin, series: None, patches });
        }

        let (args, old) = (self.cargo, std::mem::take(&mut manifest.cargo));
        manifest.cargo = Cargo {
            package: args.package.or(old.package),
            bin: args.bin.or(old.bin),
            profile: args.release.then(|| "release".to_owned()).or(args.profile).or(old.profile),
            features: [old.features, args.features].concat(),
            all_features: args.all_features || old.all_features,
            no_default_features: args.no_default_features || old.no_default_features,
        };
        let flags = [(args.locked, "--locked"), (args.offline, "--offline")];
        app.cargo_flags
            .extend(flags.iter().filter(|(set, _)| *set).map(|(_, flag)| flag.to_string()));
        Ok(())
    }

    /// A bundle is already built, so a request to build it otherwise must not pass unnoticed.
    fn check_unchanged(&self, bundle: &Bundle) -> Result<()> {
        let dir = bundle.dir().display();
        if let Some(mode) = self.mode.filter(|mode| *mode != bundle.mode) {
            bail!(
                "{dir} was built for {} mode, not {mode}; build it again with --mode {mode}",
                bundle.mode
            );
        }
        let paths = self.kernel_source.len() + self.kernel_config.len() + self.library.len();
        let words = paths + self.option.len() + self.kernel_profile.len();
        let builds = self.debug_kernel || self.specialize || words > 0 || self.source.is_some();
        ensure!(
            !builds && self.cargo == CargoArgs::default(),
            "{dir} is already built, so it takes no build options"
        );
        Ok(())
    }
}

impl Target {
    /// What the host needs in order to build it.
    pub fn tools(&self) -> Vec<Tool> {
        match self.found {
            Found::App(_) => tools::for_building(),
            Found::Bundle(_) => Vec::new(),
        }
    }

    /// Whether it is from a container image.
    pub fn is_image(&self) -> bool {
        self.defaults().is_image
    }

    /// Its defaults for `run`.
    pub fn defaults(&self) -> ukl_bundle::Defaults {
        match &self.found {
            Found::App(app) => app.defaults(),
            Found::Bundle(bundle) => bundle.defaults(),
        }
    }

    /// The application, for a command that cannot work on a bundle.
    pub fn app(&mut self) -> Result<&mut App> {
        match &mut self.found {
            Found::App(app) => Ok(app),
            Found::Bundle(bundle) => {
                bail!("{} is already built; name the application itself", bundle.dir().display())
            }
        }
    }

    /// Builds it, and says what was made of a finished file or of a specialised kernel.
    pub fn build(&self, global: &Global, ui: &Ui, cache: &Cache) -> Result<Bundle> {
        match &self.found {
            Found::App(app) => global
                .builder(cache)?
                .build(app, self.mode)
                .inspect(|bundle| report::build(ui, bundle)),
            Found::Bundle(bundle) => Ok(Bundle::clone(bundle)),
        }
    }
}
