//! What APP names: an application to build, or a bundle that is built already.

use anyhow::{Result, bail};
use ukl_build::App;
use ukl_build::app::Found;
use ukl_bundle::Bundle;
use ukl_bundle::snapshot::Snapshot;
use ukl_guest::{Flags, Guest, Plan};
use ukl_host::Cache;
use ukl_host::tools::{self, Missing, Tool};
use ukl_manifest::Mode;

use crate::flags::AppArgs;
use crate::{Global, Ui, report};

/// An application that has been found and checked, but perhaps not built.
pub struct Target {
    found: Found,
    pub mode: Mode,
    /// What the bundle's guest resumes, in place of booting.
    snapshot: Option<Snapshot>,
}

impl Target {
    /// Finds what `args` name. Only then is it known whether that needs the tools for a root.
    pub fn find(args: &AppArgs, global: &Global, ui: &Ui, cache: &Cache) -> Result<Self> {
        let found = args.find(cache).or_else(|error| {
            let Missing(tools) = error.downcast()?;
            global.require(ui, &tools)?;
            args.find(cache)
        })?;
        Ok(Self { found, mode: args.mode(), snapshot: None })
    }

    /// One that is built already.
    pub fn of_bundle(bundle: Bundle) -> Self {
        Self { mode: bundle.mode, found: Found::Bundle(Box::new(bundle)), snapshot: None }
    }

    /// Has it built on the general kernel, whatever its manifest says.
    pub fn use_general_kernel(&mut self) {
        if let Found::App(app) = &mut self.found {
            app.manifest.kernel.specialize = false;
        }
    }

    /// As [`Self::find`], but a snapshot is resumed. Any other command takes it for its bundle.
    pub fn find_to_run(args: &AppArgs, global: &Global, ui: &Ui, cache: &Cache) -> Result<Self> {
        let mut target = Self::find(args, global, ui, cache)?;
        if let Found::Bundle(bundle) = &target.found {
            target.snapshot = Snapshot::find(bundle.dir())?;
        }
        Ok(target)
    }

    /// What the host needs in order to build it.
    pub fn tools(&self) -> Vec<Tool> {
        match self.found {
            Found::App(_) => tools::for_building(),
            Found::Bundle(_) => Vec::new(),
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

    /// The guest that `flags` ask for. From now on, a kernel that is built for it keeps what that
    /// guest needs.
    pub fn adopt_plan(&mut self, flags: Flags) -> Result<Plan> {
        match &mut self.found {
            Found::App(app) => {
                let plan = ukl_guest::resolve(flags, app.defaults())?;
                app.needs = plan.features_to_keep();
                app.library_path = plan.library_path().cloned();
                Ok(plan)
            }
            Found::Bundle(bundle) => match self.snapshot.clone() {
                Some(snapshot) => ukl_guest::resolve_resumed(flags, bundle.defaults(), snapshot),
                None => ukl_guest::resolve(flags, bundle.defaults()),
            },
        }
    }

    /// Plans that guest, and checks all that can be checked before a build, the host's tools last.
    pub fn reserve(
        &mut self,
        flags: Flags,
        global: &Global,
        ui: &Ui,
        cache: &Cache,
    ) -> Result<Guest> {
        let guest = Guest::reserve(self.adopt_plan(flags)?, cache)?;
        global.require(ui, &[&self.tools(), tools::RUN].concat())?;
        Ok(guest)
    }

    /// Builds it if need be, and says what the user should know about the result.
    pub fn build(&self, global: &Global, ui: &Ui, cache: &Cache) -> Result<Bundle> {
        let bundle = match &self.found {
            Found::App(app) => {
                let bundle = global.builder(cache)?.build(app, self.mode)?;
                report::build(ui, &bundle);
                bundle
            }
            Found::Bundle(bundle) => Bundle::clone(bundle),
        };
        report::lost_fast_paths(ui, &bundle)?;
        Ok(bundle)
    }
}
