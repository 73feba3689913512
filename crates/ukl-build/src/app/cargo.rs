//! A Cargo project. Cargo builds it as it always does, and only the last link is ours.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use cargo_metadata::{Message, Metadata, MetadataCommand, Package};
use ukl_host::Key;
use ukl_host::process::output;
use ukl_manifest::Cargo;

use super::{App, Program};
use crate::guest::cargo;
use crate::{Builder, TARGET};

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
        let (metadata, choice, mut found) =
            (metadata(&self.dir)?, &self.manifest.cargo, Vec::new());
        for package in packages(&metadata, choice.package.as_deref())? {
            let mut on: Vec<_> =
                choice.features.iter().flat_map(|it| it.split([',', ' '])).collect();
            on.extend((!choice.no_default_features).then_some("default"));
            for index in 0.. {
                let Some(feature) = on.get(index) else { break };
                let implied =
                    package.features.get(*feature).into_iter().flatten().map(String::as_str);
                let new: Vec<_> = implied.filter(|it| !on.contains(it)).collect();
                on.extend(new);
            }
            for target in &package.targets {
                let selector = match () {
                    _ if benchmarks != target.is_bench() || !(benchmarks || target.test) => {
                        continue;
                    }
                    _ if target.is_proc_macro() => continue,
                    _ if target.is_bin()
                        || target.is_test()
                        || target.is_bench()
                        || target.is_example() =>
                    {
                        format!("--{}={}", target.kind[0], target.name)
                    }
                    _ => "--lib".to_owned(),
                };
                if choice.all_features
                    || target.required_features.iter().all(|it| on.contains(&&**it))
                {
                    let title = format!(
                        "{} {}",
                        package.name,
                        selector.trim_start_matches('-').replace('=', " ")
                    );
                    found.push(Harness { title, selector, package: package.id.to_string() });
                }
            }
        }
        Ok(found)
    }
}

impl Builder<'_> {
    /// Builds the project's binary, in the project's own target folder.
    pub(super) fn compile_cargo(&self, app: &App) -> Result<PathBuf> {
        let (choice, metadata) = (&app.manifest.cargo, metadata(&app.dir)?);
        let (package, bin) = choose(&metadata, choice)?;
        let mut words = vec![format!("--package={}", package.id), format!("--bin={bin}")];
        words.extend(choice.profile.iter().map(|profile| format!("--profile={profile}")));
        self.cargo_rustc(app, bin, &words)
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

    fn cargo_rustc(&self, app: &App, bin: &str, words: &[String]) -> Result<PathBuf> {
        let (choice, toolchain, mut cargo) = (&app.manifest.cargo, self.toolchain()?, cargo());
        cargo.args(["rustc", "--message-format=json-render-diagnostics", "--target", TARGET]);
        cargo.args(words).args(&app.cargo_flags);
        cargo.args(choice.features.iter().map(|features| format!("--features={features}")));
        cargo.args(choice.all_features.then_some("--all-features"));
        cargo.args(choice.no_default_features.then_some("--no-default-features"));
        let mut linker = OsString::from("-Clinker=");
        linker.push(toolchain.cc());
        cargo.arg("--").arg(linker).current_dir(&app.dir);
        for (variable, compiler) in [("CC", toolchain.cc()), ("CXX", toolchain.cxx())] {
            cargo.env(format!("{variable}_{}", TARGET.replace('-', "_")), compiler);
        }

        let mut executable = None;
        let log = format!("cargo-{}", Key::default().with_name(&app.dir).with(bin).finish());
        self.cache.stage(&log, &format!("Building {bin} with cargo"), |job| {
            job.run_reading(&mut cargo, |line| match serde_json::from_str(&line) {
                Ok(Message::CompilerArtifact(artifact)) => {
                    executable = artifact.executable.or(executable.take());
                    None
                }
                Ok(_) => None,
                Err(_) => Some(line),
            })
        })?;
        Ok(executable.context("cargo made no executable")?.into())
    }
}

fn metadata(dir: &Path) -> Result<Metadata> {
    let words = ["metadata", "--format-version=1", "--no-deps"];
    Ok(MetadataCommand::parse(output(cargo().args(words).current_dir(dir))?)?)
}

fn packages<'m>(metadata: &'m Metadata, name: Option<&str>) -> Result<Vec<&'m Package>> {
    let Some(name) = name else { return Ok(metadata.workspace_default_packages()) };
    let found = metadata.workspace_packages().into_iter().find(|it| it.name.as_str() == name);
    Ok(vec![found.with_context(|| format!("the workspace has no package `{name}`"))?])
}

/// The package and binary that `cargo run` would choose.
fn choose<'m>(metadata: &'m Metadata, choice: &Cargo) -> Result<(&'m Package, &'m str)> {
    let packages = packages(metadata, choice.package.as_deref())?;
    let bins = |package: &'m Package| {
        package.targets.iter().filter(|it| it.is_bin()).map(move |it| (package, it.name.as_str()))
    };
    let all: Vec<_> = packages.iter().copied().flat_map(bins).collect();
    let wanted =
        choice.bin.as_ref().or_else(|| packages.iter().find_map(|it| it.default_run.as_ref()));
    let chosen: Vec<_> = all.iter().filter(|(_, bin)| wanted.is_none_or(|it| it == bin)).collect();

    let names = all.iter().map(|(_, bin)| *bin).collect::<Vec<_>>().join(", ");
    match (chosen.as_slice(), wanted) {
        ([only], ..) => Ok(**only),
        ([], Some(name)) => bail!("the project has no binary `{name}`; it has: {names}"),
        ([], ..) => bail!("the project has no binary, so no `main` function"),
        _ => bail!("the project has several binaries; choose one with -p or --bin: {names}"),
    }
}
