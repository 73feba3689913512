//! Progress on standard error: a live line on a terminal, and plain lines anywhere else.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use ukl_host::{Event, Progress, interrupt};

use crate::estimates;

/// Without a terminal, a long stage says this often that it is alive.
const HEARTBEAT: Duration = Duration::from_secs(30);

/// A stage that ends sooner needs no line to say so.
const WORTH_TIMING: Duration = Duration::from_secs(5);

/// The user's view of what is going on.
#[derive(Default)]
pub struct Ui {
    stages: Mutex<Vec<Stage>>,
    bars: MultiProgress,
    quiet: AtomicUsize,
}

struct Stage {
    thread: ThreadId,
    title: String,
    began: Instant,
    last_shown: Instant,
    bar: Option<ProgressBar>,
    /// The lines of its log so far, and those that it is expected to have.
    lines: u64,
    expected: Option<u64>,
}

impl Stage {
    fn is_on_this_thread(&self) -> bool {
        self.thread == thread::current().id()
    }
}

impl Ui {
    /// Prints a line.
    pub fn note(&self, text: &str) {
        self.bars.suspend(|| print(text));
    }

    /// Runs `work` without announcing its stages, for when there are hundreds.
    pub fn quietly<T>(&self, work: impl FnOnce() -> T) -> T {
        self.quiet.fetch_add(1, Relaxed);
        let result = work();
        self.quiet.fetch_sub(1, Relaxed);
        result
    }

    /// Asks a question. Without a terminal, the answer is no.
    pub fn confirm(&self, question: &str) -> Result<bool> {
        if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
            return Ok(false);
        }
        eprint!("{question} [y/N] ");
        // A read would resume after Ctrl-C, so it runs where it can be abandoned.
        let (sender, answers) = mpsc::channel();
        thread::spawn(move || sender.send(io::stdin().lines().next()));
        loop {
            interrupt::check()?;
            if let Ok(answer) = answers.recv_timeout(Duration::from_millis(100)) {
                let answer = answer.transpose()?.unwrap_or_default().to_lowercase();
                return Ok(matches!(answer.trim(), "y" | "yes"));
            }
        }
    }

    fn stages(&self) -> MutexGuard<'_, Vec<Stage>> {
        self.stages.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn begin(&self, title: &str) {
        let is_announced = self.quiet.load(Relaxed) == 0;
        if is_announced {
            self.note(title);
        }
        let mut stages = self.stages();
        let expected = estimates::lines_of(title);
        let is_shown = io::stderr().is_terminal() && (is_announced || stages.is_empty());
        let bar = is_shown.then(|| live_line(&self.bars, title, expected));
        let now = Instant::now();
        stages.push(Stage {
            thread: thread::current().id(),
            title: title.to_owned(),
            began: now,
            last_shown: now,
            bar,
            lines: 0,
            expected,
        });
    }

    fn detail(&self, line: &str) {
        let mut stages = self.stages();
        let Some(stage) = stages.iter_mut().rfind(|stage| stage.is_on_this_thread()) else {
            return;
        };
        let brief: String =
            without_colours(line).trim().chars().filter(|c| !c.is_control()).take(70).collect();
        stage.lines += 1;
        // It never seems to have ended before it has.
        let position = stage.expected.map(|all| (stage.lines.min(all * 99 / 100), all));
        if let Some(bar) = &stage.bar {
            bar.set_position(position.map_or(0, |(done, _)| done));
            bar.set_message(brief);
        } else if stage.last_shown.elapsed() > HEARTBEAT {
            stage.last_shown = Instant::now();
            let share = position.map(|(done, all)| format!(", about {}%", 100 * done / all));
            let share = share.unwrap_or_default();
            print(&format!("  {} s{share}: {brief}", stage.began.elapsed().as_secs()));
        }
    }

    fn end(&self, ok: bool) {
        let mut stages = self.stages();
        let Some(index) = stages.iter().rposition(Stage::is_on_this_thread) else {
            return;
        };
        let Stage { title, began, bar, .. } = stages.remove(index);
        drop(stages);
        if let Some(bar) = bar {
            bar.finish_and_clear();
            self.bars.remove(&bar);
        }
        if ok && began.elapsed() > WORTH_TIMING {
            self.note(&format!("  {title} took {} s", began.elapsed().as_secs()));
        }
    }
}

impl Progress for Ui {
    fn event(&self, event: Event<'_>) {
        match event {
            Event::Begin(title) => self.begin(title),
            Event::Detail(line) => self.detail(line),
            Event::End { ok } => self.end(ok),
            Event::Note(text) => self.note(text),
        }
    }
}

/// Writes a command's result. A reader that has seen enough is no error.
pub fn output(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// A live line that shows a stage's time and its latest output. If its `length` is known, it has a
/// bar and an estimate too.
fn live_line(bars: &MultiProgress, title: &str, length: Option<u64>) -> ProgressBar {
    let template = match length {
        Some(_) => "  {prefix:24!} [{bar:20}] {elapsed:>3}, about {eta} more  {wide_msg:.dim}",
        None => "  {prefix:24!} {spinner} {elapsed:>3} {wide_msg:.dim}",
    };
    let style = ProgressStyle::with_template(template).unwrap_or(ProgressStyle::default_spinner());
    let bar = bars.add(ProgressBar::new(length.unwrap_or(0)));
    bar.set_style(style.progress_chars("=> "));
    bar.set_prefix(title.to_owned());
    bar.enable_steady_tick(Duration::from_millis(120));
    bar
}

/// A closed standard error is no reason to stop.
fn print(text: &str) {
    let _ = io::stderr().write_all(format!("{text}\n").as_bytes());
}

/// Some Makefiles colour their output wherever it goes.
fn without_colours(line: &str) -> String {
    let mut parts = line.split('\x1b');
    let mut text = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        // An escape sequence for a colour ends with `m`.
        text += part.split_once('m').map_or(part, |(_, rest)| rest);
    }
    text
}
