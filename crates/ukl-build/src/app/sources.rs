//! C and C++ files without a build system.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use ukl_host::files;
use ukl_host::process::{isolated, output};

use crate::toolchain::Toolchain;
use crate::{Builder, TARGET, recipe};

const C: [&str; 3] = ["c", "s", "S"];
const CXX: [&str; 5] = ["cc", "cpp", "cxx", "c++", "C"];

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|found| extensions.iter().any(|extension| found == *extension))
}

pub fn is_source(path: &Path) -> bool {
    has_extension(path, &C) || has_extension(path, &CXX)
}

impl Builder<'_> {
    /// Compiles `sources`, which are relative to `dir`, and links them with libm and threads.
    pub fn compile_sources(
        &self,
        dir: &Path,
        sources: &[PathBuf],
        flags: &[String],
        link_flags: &[String],
    ) -> Result<PathBuf> {
        let sources: Vec<_> = sources.iter().map(|source| dir.join(source)).collect();
        for source in &sources {
            ensure!(source.is_file(), "{} does not exist", source.display());
            ensure!(is_source(source), "{} is not a C, C++ or assembly file", source.display());
        }
        let toolchain = self.toolchain()?;
        let mut objects = Vec::new();
        for source in &sources {
            objects.push(self.compile_file(&toolchain, dir, source, flags)?);
        }

        let mut has_main = false;
        let mut key = toolchain.key.clone();
        for object in &objects {
            has_main |= ukl_elf::scan::defines(&files::read(object)?, "main")?;
            key = key.with_name(object);
        }
        ensure!(has_main, "{} has no `main` function", sources[0].display());
        for flag in link_flags {
            key = key.with(flag);
        }
        for library in local_libraries(dir, link_flags) {
            key = key.with_content(&library)?;
        }

        let title = "Linking the application";
        let entry = recipe::APP_FROM_OBJECTS.entry(self.cache, key, title, |job, out| {
            let has_cxx = sources.iter().any(|source| has_extension(source, &CXX));
            let mut link = isolated(if has_cxx { toolchain.cxx() } else { toolchain.cc() });
            link.args(&objects).args(link_flags).arg("-pthread");
            job.run(link.arg("-o").arg(out.join("app")).current_dir(dir))
        })?;
        Ok(entry.join("app"))
    }

    fn compile_file(
        &self,
        toolchain: &Toolchain,
        dir: &Path,
        source: &Path,
        flags: &[String],
    ) -> Result<PathBuf> {
        let tool = self.compiler_for(toolchain, source)?;
        let compiler = || -> Command {
            let mut compiler = isolated(tool.path());
            compiler.args(tool.args()).arg("-pthread").args(flags).arg(source).current_dir(dir);
            compiler
        };

        let mut key = toolchain.key.clone();
        for arg in compiler().get_args() {
            key = key.with(arg.as_encoded_bytes());
        }
        // The preprocessed text covers every header. If that fails, the compile says why.
        let text = output(compiler().args(["-E", "-P"])).unwrap_or_else(|error| error.to_string());
        key = key.with(text).with_content(source)?;

        let title = format!("Compiling {}", source.file_name().unwrap_or_default().display());
        let entry = recipe::OBJECT.entry(self.cache, key, &title, |job, out| {
            job.run(compiler().arg("-c").arg("-o").arg(out.join("object.o")))
        })?;
        Ok(entry.join("object.o"))
    }

    /// The compiler for the language of `source`, with the usual flags.
    fn compiler_for(&self, toolchain: &Toolchain, source: &Path) -> Result<cc::Tool> {
        let (probes, _lock) = self.cache.workspace("cc", "Asking the compiler for its flags")?;
        let is_cxx = has_extension(source, &CXX);
        let tool = cc::Build::new()
            .compiler(if is_cxx { toolchain.cxx() } else { toolchain.cc() })
            .cpp(is_cxx)
            .host(TARGET)
            .target(TARGET)
            .out_dir(probes)
            .opt_level(2)
            .debug(true)
            .pic(false)
            .warnings(false)
            .cargo_metadata(false)
            .cargo_warnings(false)
            .try_get_compiler()?;
        Ok(tool)
    }
}

/// The files that link flags name, directly or as `-LDIR -lNAME`.
fn local_libraries(dir: &Path, flags: &[String]) -> Vec<PathBuf> {
    let values_of = |option| flags.iter().filter_map(move |flag| flag.strip_prefix(option));
    let mut paths: Vec<_> = flags.iter().map(|flag| dir.join(flag)).collect();
    for folder in values_of("-L") {
        for name in values_of("-l") {
            paths.push(dir.join(format!("{folder}/lib{name}.a")));
        }
    }
    paths.retain(|path| path.is_file());
    paths
}
