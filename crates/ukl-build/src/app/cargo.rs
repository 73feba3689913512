//! A Cargo project. Cargo builds it as it always does, and only the last link is ours.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use cargo_metadata::{Message, Metadata, MetadataCommand, Package, Target};
use ukl_host::Key;
use ukl_host::process::output;
use ukl_manifest::Cargo;

use super::App;
use crate::guest::cargo;
use crate::toolchain::Toolchain;
use crate::{Builder, Program, TARGET};

/// A program that `cargo test` or `cargo bench` would run.
#[derive(Clone, Debug)]
pub struct Harness {
    /// The package and the target, for people.
    pub title: String,
    /// Cargo's flag for it, such as `--test=NAME`.
    pub selector: String,
    package: String,
}

/// The `Cargo.toml` of the package that cargo would build in `dir`, if that is one package.
pub(super) fn manifest_of(dir: &Path, package: Option<&str>) -> Result<Option<PathBuf>> {
    let metadata = metadata(dir)?;
    Ok(match packages(&metadata, package)?.as_slice() {
        [only] => Some(only.manifest_path.clone().into()),
        _ => None,
    })
}

impl App {
    /// The project's tests, or its benchmarks. Those that need a feature are left out unless it
    /// is named.
    pub fn harnesses(&self, benchmarks: bool) -> Result<Vec<Harness>> {
        ensure!(
            self.manifest.build.is_none() && self.prebuilt.is_none(),
            "this is not a Cargo project"
        );
        let metadata = metadata(&self.dir)?;
        let choice = &self.manifest.cargo;
        let mut harnesses = Vec::new();
        for package in packages(&metadata, choice.package.as_deref())? {
            let features = enabled_features(package, choice);
            for target in &package.targets {
                let is_wanted =
                    if benchmarks { target.is_bench() } else { target.test && !target.is_bench() };
                let has_features = choice.all_features
                    || target.required_features.iter().all(|name| features.contains(name.as_str()));
                if is_wanted && has_features && !target.is_proc_macro() {
                    harnesses.push(Harness::new(package, target));
                }
            }
        }
        Ok(harnesses)
    }
}

impl Harness {
    fn new(package: &Package, target: &Target) -> Self {
        let is_named =
            target.is_bin() || target.is_test() || target.is_bench() || target.is_example();
        let selector = if is_named {
            format!("--{}={}", target.kind[0], target.name)
        } else {
            "--lib".to_owned()
        };
        let shown = selector.trim_start_matches('-').replace('=', " ");
        let title = format!("{} {shown}", package.name);
        Self { title, selector, package: package.id.to_string() }
    }
}

/// The features that `choice` names, and all that those turn on in `package`.
fn enabled_features<'a>(package: &'a Package, choice: &'a Cargo) -> BTreeSet<&'a str> {
    let mut pending: Vec<_> =
        choice.features.iter().flat_map(|list| list.split([',', ' '])).collect();
    if !choice.no_default_features {
        pending.push("default");
    }
    let mut enabled = BTreeSet::new();
    while let Some(feature) = pending.pop() {
        if enabled.insert(feature)
            && let Some(implied) = package.features.get(feature)
        {
            pending.extend(implied.iter().map(String::as_str));
        }
    }
    enabled
}

impl Builder<'_> {
    /// Builds the project's binary, in the project's own target folder.
    pub(super) fn compile_cargo(&self, app: &App) -> Result<PathBuf> {
        let choice = &app.manifest.cargo;
        let metadata = metadata(&app.dir)?;
        let Binary { package, name } = choose_binary(&metadata, choice)?;
        let mut words = vec![format!("--package={}", package.id), format!("--bin={name}")];
        if let Some(profile) = &choice.profile {
            words.push(format!("--profile={profile}"));
        }
        self.cargo_rustc(app, name, &words)
    }

    /// Builds one of [`App::harnesses`]. Only cargo's `test` and `bench` profiles make one.
    pub fn compile_harness(
        &self,
        app: &App,
        harness: &Harness,
        optimised: bool,
    ) -> Result<Program> {
        let profile = if optimised { "--profile=bench" } else { "--profile=test" };
        let words =
            [format!("--package={}", harness.package), harness.selector.clone(), profile.into()];
        let executable = self.cargo_rustc(app, &harness.title, &words)?;
        Ok(Program { name: harness.title.replace(' ', "-"), executable })
    }

    /// Builds the target that `words` select, which people know as `name`.
    fn cargo_rustc(&self, app: &App, name: &str, words: &[String]) -> Result<PathBuf> {
        let mut cargo = rustc_command(app, &self.toolchain()?, words);
        let mut executable = None;
        let log = format!("cargo-{}", Key::default().with_name(&app.dir).with(name).finish());
        self.cache.stage(&log, &format!("Building {name} with cargo"), |job| {
            job.run_reading(&mut cargo, |line| {
                // Only the lines that are for people go to the log.
                let Ok(message) = serde_json::from_str(&line) else { return Some(line) };
                if let Message::CompilerArtifact(artifact) = message
                    && artifact.executable.is_some()
                {
                    executable = artifact.executable;
                }
                None
            })
        })?;
        Ok(executable.context("cargo made no executable")?.into())
    }
}

/// `cargo rustc`, with our wrappers as the last linker and as the target's C and C++ compilers.
fn rustc_command(app: &App, toolchain: &Toolchain, words: &[String]) -> Command {
    let choice = &app.manifest.cargo;
    let mut cargo = cargo();
    cargo.args(["rustc", "--message-format=json-render-diagnostics", "--target", TARGET]);
    cargo.args(words).args(&app.cargo_flags);
    cargo.args(choice.features.iter().map(|features| format!("--features={features}")));
    if choice.all_features {
        cargo.arg("--all-features");
    }
    if choice.no_default_features {
        cargo.arg("--no-default-features");
    }

    let mut linker = OsString::from("-Clinker=");
    linker.push(toolchain.cc());
    cargo.arg("--").arg(linker).current_dir(&app.dir);

    let target = TARGET.replace('-', "_");
    cargo.env(format!("CC_{target}"), toolchain.cc());
    cargo.env(format!("CXX_{target}"), toolchain.cxx());
    cargo
}

fn metadata(dir: &Path) -> Result<Metadata> {
    let words = ["metadata", "--format-version=1", "--no-deps"];
    Ok(MetadataCommand::parse(output(cargo().args(words).current_dir(dir))?)?)
}

fn packages<'m>(metadata: &'m Metadata, name: Option<&str>) -> Result<Vec<&'m Package>> {
    let Some(name) = name else { return Ok(metadata.workspace_default_packages()) };
    let found =
        metadata.workspace_packages().into_iter().find(|package| package.name.as_str() == name);
    Ok(vec![found.with_context(|| format!("the workspace has no package `{name}`"))?])
}

#[derive(Clone, Copy)]
struct Binary<'m> {
    package: &'m Package,
    name: &'m str,
}

/// The binary that `cargo run` would choose.
fn choose_binary<'m>(metadata: &'m Metadata, choice: &Cargo) -> Result<Binary<'m>> {
    let packages = packages(metadata, choice.package.as_deref())?;
    let mut binaries = Vec::new();
    for &package in &packages {
        for target in package.targets.iter().filter(|target| target.is_bin()) {
            binaries.push(Binary { package, name: &target.name });
        }
    }
    let names = binaries.iter().map(|binary| binary.name).collect::<Vec<_>>().join(", ");

    let default_run = packages.iter().find_map(|package| package.default_run.as_ref());
    if let Some(wanted) = choice.bin.as_ref().or(default_run) {
        binaries.retain(|binary| binary.name == wanted);
        ensure!(!binaries.is_empty(), "the project has no binary `{wanted}`; it has: {names}");
    }
    match binaries.as_slice() {
        [only] => Ok(*only),
        [] => bail!("the project has no binary, so no `main` function"),
        _ => bail!("the project has several binaries; choose one with -p or --bin: {names}"),
    }
}
