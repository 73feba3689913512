//! What it takes to reach `main`, on the general kernel, a specialised one and Debian's.

use anyhow::Result;
use ukl_build::Contents;
use ukl_build::kernel::DebianKernel;
use ukl_bundle::Bundle;
use ukl_host::process::command;
use ukl_host::{files, interrupt};
use ukl_manifest::{Mode, Size};
use ukl_vm::Accel;

use super::meter::Meter;
use super::report::{Measure, Report};
use super::run::Run;
use crate::app;
use crate::trial::Trial;

const APP: &str = "benches/boot.c";

/// Every kernel fails in the first, and boots in the second.
const TOO_LITTLE_MIB: u64 = 12;
const ENOUGH_MIB: u64 = 140;

impl Run<'_> {
    /// The small program on each of our kernels, by that kernel's name.
    pub(super) fn boot_bundles(&self) -> Result<Vec<(&'static str, Contents, Bundle)>> {
        let mut app = app(&self.builder, APP)?;
        let mut bundles = Vec::new();
        for name in ["general", "specialised"] {
            app.manifest.kernel.specialize = name == "specialised";
            let contents = app.contents(self.builder.compile(&app)?)?;
            let bundle = self.builder.bundle(&contents, Mode::Shortcut)?;
            bundles.push((name, contents, bundle));
        }
        Ok(bundles)
    }

    pub(super) fn boot(&self, report: &mut Report) -> Result<()> {
        if self.accel == Accel::Kvm { self.count_exits(report) } else { self.measure_boots(report) }
    }

    /// From the machine's start to the program's end.
    fn count_exits(&self, report: &mut Report) -> Result<()> {
        for (name, _, bundle) in self.interleaved(&self.boot_bundles()?) {
            report.add_exits("Boot", name, self.trial(bundle, &[]).count_exits()?, 1);
        }
        Ok(())
    }

    fn measure_boots(&self, report: &mut Report) -> Result<()> {
        for (name, contents, bundle) in self.boot_bundles()? {
            let packed_init = command("xz").arg("-c").arg(bundle.root().join("init")).output()?;
            let kernel_bytes = self.builder.bzimage(&bundle, &contents)?.metadata()?.len();
            let bytes = kernel_bytes + packed_init.stdout.len() as u64;
            report.add("Boot", Measure::Bytes, name, bytes as f64);
            self.measure_boot(name, &bundle, None, report)?;
        }
        if self.settings.debian {
            let bundle = self.builder.build(&app(&self.builder, APP)?, Mode::Linux)?;
            let kernel = self.builder.debian_kernel(&bundle.linux)?;
            report.add("Boot", Measure::Bytes, "debian", kernel.image.metadata()?.len() as f64);
            self.measure_boot("debian", &bundle, Some(&kernel), report)?;
        }
        Ok(())
    }

    fn measure_boot(
        &self,
        name: &str,
        bundle: &Bundle,
        kernel: Option<&DebianKernel>,
        report: &mut Report,
    ) -> Result<()> {
        self.ui.note(&format!("Booting the {name} kernel"));
        let trial = |accel, mebibytes| {
            let mut trial = Trial::new(self.builder.cache(), bundle, &[], 20);
            trial.flags.accel = accel;
            trial.flags.memory = Some(Size::mebibytes(mebibytes));
            // The kernel must be what finds too little, not our estimate of its needs.
            trial.flags.experiment.least_memory = true;
            if let Some(kernel) = kernel {
                trial.use_kernel(kernel);
            }
            trial
        };

        let mut too_little = TOO_LITTLE_MIB;
        let mut enough = ENOUGH_MIB;
        while enough - too_little > 1 {
            let middle = too_little.midpoint(enough);
            match trial(Accel::Tcg, middle).run() {
                Ok(_) => enough = middle,
                Err(_) => too_little = middle,
            }
            interrupt::check()?;
        }
        report.add("Boot", Measure::Memory, name, enough as f64);

        // A little more, because the least is not enough every time.
        let counted = || trial(Accel::Icount, enough + 2);
        for _ in 0..self.settings.repeats {
            report.add("Boot", Measure::Cost, name, counted().run()?.trim().parse()?);
        }
        if self.settings.profile {
            let mut trial = counted();
            let meter = Meter::new(trial.vmlinux().as_deref())?;
            trial.flags.experiment.plugin = Some(meter.plugin());
            trial.run()?;
            files::write(
                &self.file(&format!("functions Boot {name}"), "txt"),
                meter.total()?.table(1),
            )?;
        }
        Ok(())
    }
}
