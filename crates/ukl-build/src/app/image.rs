//! A container image as an application.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use ukl_bundle::ImageSettings;
use ukl_elf::scan::{self, Linkage};
use ukl_host::{Cache, Key, files};
use ukl_image::libraries::{Resolver, is_library};
use ukl_image::{Config, Content, Image, Tree};
use ukl_manifest::{GuestPath, Manifest, Size};

use super::{App, Choices, Prebuilt};
use crate::{Launch, Program};

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const DESCRIPTION: &str = "image.json";

pub fn open(path: &Path, choices: &Choices, cache: &Cache) -> Result<App> {
    let key = Key::default().with_name(path).with_metadata(&path.canonicalize()?)?;
    let key = key.with(format!("{choices:?}")).with(include_str!("image.rs"));
    let entry = cache.entry("image", key, "Reading the image", |_, out| {
        let described = unpack(Image::open(path, choices.tag.as_deref())?, choices, out)?;
        files::write(&out.join(DESCRIPTION), serde_json::to_vec(&described)?)
    })?;

    let mut prebuilt: Prebuilt = serde_json::from_slice(&files::read(&entry.join(DESCRIPTION))?)?;
    let programs = prebuilt.libraries.iter_mut().chain([&mut prebuilt.program]);
    for path in programs.map(|it| &mut it.executable).chain(&mut prebuilt.layer) {
        *path = entry.join(&*path);
    }
    Ok(App { prebuilt: Some(prebuilt), ..App::new(entry, Manifest::default()) })
}

/// Splits the image into what runs in ring 0 and the rest, with paths relative to `out`.
fn unpack(Image { mut tree, config }: Image, choices: &Choices, out: &Path) -> Result<Prebuilt> {
    let mut run = settings(&tree, &config)?;
    let words = |list: &Option<Vec<String>>| list.clone().unwrap_or_default();
    let (mut command, mut default_args) = match &choices.entrypoint {
        Some(program) => (vec![program.clone()], Vec::new()),
        None => (words(config.entrypoint()), words(config.cmd())),
    };
    if command.is_empty() {
        command.extend(default_args.drain(..default_args.len().min(1)));
    }
    let first = command.first().context("it has no entrypoint or command; pass --entrypoint")?;
    let start =
        look_up(&tree, &run, first).with_context(|| format!("it has no program `{first}`"))?;
    let named = application(&tree, &run, &start, command.iter().skip(1).chain(&default_args))?;
    let launcher = named != start;
    command[0] = start.to_string_lossy().into_owned();
    if start == Path::new("/init") {
        bail!("its entrypoint is /init, which is ukl's own; pass --entrypoint");
    }

    // Only this name enters ring 0, though the file may have others, as BusyBox does.
    let real = tree.resolve(&named)?;
    let alias =
        tree.resolve(named.parent().unwrap_or(&named))?.join(named.file_name().unwrap_or_default());
    let path = if alias.parent() == real.parent() { alias } else { real };
    let data = tree.read(&path).context("its program is missing")?.clone();
    let linkage =
        scan::executable(&data).with_context(|| format!("cannot use {}", path.display()))?;

    let mut resolver = Resolver::new(&tree);
    resolver
        .first
        .extend(run.env.get("LD_LIBRARY_PATH").into_iter().flat_map(std::env::split_paths));
    resolver.add_needs_of(&path, &data)?;
    let mut libraries =
        resolver.found().map(|file| tree.resolve(&file.host)).collect::<Result<Vec<_>>>()?;
    if linkage != Linkage::Static {
        // It may load any of the others by name.
        libraries.extend(tree.iter().filter_map(|(path, node)| match &node.content {
            Content::File(data) if is_library(path) && scan::needs(data).is_ok() => {
                Some(path.into())
            }
            _ => None,
        }));
    }
    libraries.sort_unstable();
    libraries.dedup();
    libraries.retain(|library| *library != path);

    let (mut programs, mut bytes) = (Vec::new(), 0);
    for (index, path) in libraries.iter().chain([&path]).enumerate() {
        let data = tree.read(path).unwrap_or(&data);
        bytes += data.len();
        files::write_executable(&out.join(index.to_string()), data.as_slice())?;
        programs.push(Program {
            name: path.to_string_lossy().into(),
            executable: index.to_string().into(),
        });
    }
    libraries.iter().try_for_each(|library| tree.remove(library))?;
    let layer = tree.to_tar()?;
    run.memory = Some(Size::mebibytes(256 + 3 * ((bytes + layer.len()) as u64).div_ceil(1 << 20)));
    files::write(&out.join("layer.tar"), layer)?;

    run.launch = Launch { command, default_args, launcher };
    let program = programs.pop().unwrap_or_default();
    Ok(Prebuilt { program, libraries: programs, layer: Some("layer.tar".into()), image: Some(run) })
}

/// The executable to run in ring 0. A shell script is taken to start the first program that its
/// arguments name, and any other script is its interpreter's work.
fn application<'w>(
    tree: &Tree,
    run: &ImageSettings,
    start: &Path,
    mut args: impl Iterator<Item = &'w String>,
) -> Result<PathBuf> {
    let interpreter = |path: &Path| {
        let line = tree.read(path)?.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
        let line = String::from_utf8_lossy(line);
        let mut words =
            line.split_whitespace().filter(|it| !it.ends_with("/env") && !it.starts_with('-'));
        words.next().map(str::to_owned)
    };
    let Some(first) = interpreter(start) else { return Ok(start.to_owned()) };
    let started =
        args.next().filter(|_| first.ends_with("sh")).and_then(|it| look_up(tree, run, it));
    let name = match started {
        Some(path) => interpreter(&path).unwrap_or(path.to_string_lossy().into()),
        None => first,
    };
    look_up(tree, run, &name).with_context(|| format!("it has no program `{name}`"))
}

fn look_up(tree: &Tree, run: &ImageSettings, name: &str) -> Option<PathBuf> {
    let workdir = run.workdir.as_ref().map_or(Path::new("/"), GuestPath::as_path);
    let folders =
        if name.contains('/') { "" } else { run.env.get("PATH").map_or(DEFAULT_PATH, |it| it) };
    folders.split(':').map(|it| workdir.join(it).join(name)).find(|path| tree.read(path).is_some())
}

fn settings(tree: &Tree, config: &Config) -> Result<ImageSettings> {
    let variables = config.env().iter().flatten().filter_map(|it| it.split_once('='));
    let mut run = ImageSettings {
        env: variables.map(|(key, value)| (key.into(), value.into())).collect(),
        ..ImageSettings::default()
    };
    let workdir = Path::new("/").join(config.working_dir().as_deref().unwrap_or_default());
    if workdir.parent().is_some() {
        run.workdir = Some(workdir.try_into().map_err(anyhow::Error::msg)?);
    }

    let Some(user) = config.user().as_deref().filter(|it| !it.is_empty()) else { return Ok(run) };
    let (user, group) =
        user.split_once(':').map_or((user, None), |(user, group)| (user, Some(group)));
    // The fields of the line that has this name or number. A number needs no line.
    let account = |table: &str, name: &str| -> Result<(u32, Vec<String>)> {
        let text = String::from_utf8_lossy(tree.read(table.as_ref()).map_or(&[], |it| it));
        let mut lines =
            text.lines().map(|line| line.split(':').map(Into::into).collect::<Vec<String>>());
        let fields =
            lines.find(|it| it.len() > 2 && (it[0] == name || it[2] == name)).unwrap_or_default();
        let number = fields.get(2).map_or(name, |it| it).parse().ok();
        Ok((number.with_context(|| format!("its {table} has no `{name}`"))?, fields))
    };
    let (uid, fields) = account("/etc/passwd", user)?;
    let group = group.or(fields.get(3).map(String::as_str)).unwrap_or("0");
    run.user = Some((uid, account("/etc/group", group)?.0));
    run.env.entry("HOME".into()).or_insert(fields.get(5).cloned().unwrap_or("/".into()));
    Ok(run)
}
