//! What it takes to reach `main`, on the general kernel, a specialised one and Debian's.

use anyhow::{Result, ensure};
use ukl_build::kernel::DebianKernel;
use ukl_bundle::Bundle;
use ukl_host::interrupt;
use ukl_host::process::command;
use ukl_manifest::{Mode, Size};
use ukl_vm::Accel;

use super::report::{Measure, Report};
use super::run::Run;
use crate::app;
use crate::trial::Trial;

/// Every kernel fails in the first, and boots in the second.
const TOO_LITTLE_MIB: u64 = 12;
const ENOUGH_MIB: u64 = 140;

impl Run<'_> {
    pub(super) fn boot(&self, report: &mut Report) -> Result<()> {
        ensure!(self.accel == Accel::Icount, "`boot` needs --accel icount");
        let mut app = app(&self.builder, "benches/boot.c")?;
        for name in ["general", "specialised"] {
            app.manifest.kernel.specialize = name == "specialised";
            let contents = app.contents(self.builder.compile(&app)?)?;
            let bundle = self.builder.bundle(&contents, Mode::Shortcut)?;
            let packed_init = command("xz").arg("-c").arg(bundle.root().join("init")).output()?;
            let kernel_bytes = self.builder.bzimage(&bundle, &contents)?.metadata()?.len();
            let bytes = kernel_bytes + packed_init.stdout.len() as u64;
            report.add("Boot", Measure::Bytes, name, bytes as f64);
            self.measure_boot(name, &bundle, None, report)?;
        }
        if self.settings.debian {
            app.manifest.kernel.specialize = false;
            let bundle = self.builder.build(&app, Mode::Linux)?;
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
        let boot = |accel, mebibytes| {
            let mut trial = Trial::new(self.builder.cache(), bundle, &[], 20);
            trial.flags.accel = accel;
            trial.flags.memory = Some(Size::mebibytes(mebibytes));
            // The kernel must be what finds too little, not our estimate of its needs.
            trial.flags.experiment.least_memory = true;
            if let Some(kernel) = kernel {
                trial.use_kernel(kernel);
            }
            trial.run()
        };

        let mut too_little = TOO_LITTLE_MIB;
        let mut enough = ENOUGH_MIB;
        while enough - too_little > 1 {
            let middle = too_little.midpoint(enough);
            match boot(Accel::Tcg, middle) {
                Ok(_) => enough = middle,
                Err(_) => too_little = middle,
            }
            interrupt::check()?;
        }
        report.add("Boot", Measure::Memory, name, enough as f64);

        for _ in 0..self.settings.repeats {
            // A little more, because the least is not enough every time.
            let instructions = boot(Accel::Icount, enough + 2)?.trim().parse()?;
            report.add("Boot", Measure::Cost, name, instructions);
        }
        Ok(())
    }
}
