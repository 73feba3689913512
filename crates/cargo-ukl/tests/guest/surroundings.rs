//! What ordinary programs expect to find around them, and of their builds. The host is the oracle.

use std::process::Command;

use crate::support::guests::Guests;
use crate::support::*;

/// Each C program here fails outside ring 0 if it is given an argument.
const PRELUDE: &str = r#"#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
__attribute__((constructor)) static void check_ring(int argc)
{
	unsigned short cs;
	__asm__("mov %%cs, %0" : "=r"(cs));
	if (argc > 1 && (cs & 3))
		exit(91);
}
"#;

/// A folder with `main.c`, in which `script` has run.
fn project(code: &str, script: &str) -> Guests {
    let guests = Guests::new();
    guests.folder.write("main.c", [PRELUDE, code].concat());
    guests.shell(script).succeeds();
    guests
}

impl Guests {
    /// `run APP`, which must be in ring 0.
    fn run_in_ring0(&self, app_and_flags: &str) -> Command {
        self.shell(&format!("cargo ukl run --timeout 300 {app_and_flags} -- check"))
    }
}

#[test]
fn libraries_are_found_as_the_loader_finds_them_in_any_order() {
    let code = r#"int answer(void);
        int main(void)
        {
            void *plugin = dlopen("libplugin.so.1", RTLD_NOW), *again = dlopen("libplugin.so", RTLD_NOW);
            if (!plugin)
                return fprintf(stderr, "%s\n", dlerror());
            printf("%d %d %d\n", answer(), ((int (*)(void))dlsym(plugin, "twice"))(), plugin == again);
        }"#;
    let build = "mkdir plugins base deep; shared='gcc -shared -fPIC -xc -'
        echo 'int answer(void) { return 21; }' | $shared -o base/libanswer.so
        echo 'int two(void) { return 2; }' | $shared -Wl,-soname,libtwo.so.2 -o deep/libtwo-2.0.so
        echo 'int two(void), answer(void); int twice(void) { return two() * answer(); }' |
            $shared -xnone deep/libtwo-2.0.so -Wl,-soname,libplugin.so.1 -o plugins/libplugin.so.1.0
        ln -s libplugin.so.1.0 plugins/libplugin.so; echo 'INPUT(-lc)' >plugins/libscript.so
        gcc main.c -Lbase -lanswer '-Wl,-rpath,$ORIGIN/plugins' -o app";
    let guests = project(code, build);

    for flags in [
        "--library plugins/libplugin.so --library deep --library base/libanswer.so",
        "--library base --library deep/libtwo-2.0.so --library plugins",
    ] {
        assert_eq!(
            guests.run_in_ring0(&format!("./app {flags}")).succeeds(),
            "21 42 1\n",
            "{flags}"
        );
    }

    // A colon in the test's own folder would split the variable.
    let base = tempfile::tempdir().unwrap();
    std::fs::copy(guests.folder.join("base/libanswer.so"), base.path().join("libanswer.so"))
        .unwrap();
    let named = "./app --library plugins --library deep";
    let by_flag = format!("{named} --env LD_LIBRARY_PATH={}", base.path().display());
    assert_eq!(guests.run_in_ring0(&by_flag).succeeds(), "21 42 1\n");
    assert_eq!(
        guests.run_in_ring0(named).env("LD_LIBRARY_PATH", base.path()).succeeds(),
        "21 42 1\n"
    );

    guests.run_in_ring0(named).refuses(&["needs the library libanswer.so", "--library"]);
    let unloaded = guests.run_in_ring0("./app --library base").output().unwrap();
    assert_has(&text(&unloaded.stderr), &["the guest has no libplugin.so; name it with --library"]);
}

#[test]
fn locales_and_character_sets_work_however_a_program_is_linked() {
    let code = r#"#include <iconv.h>
        #include <locale.h>
        int main(void)
        {
            char in[] = "\xa4\xa2", out[9] = "", *from = in, *to = out;
            size_t left = 2, room = 8;
            iconv_t converter = iconv_open("UTF-8", "EUC-JP");
            if (!setlocale(LC_ALL, "C.UTF-8") || converter == (iconv_t)-1 || iconv(converter, &from, &left, &to, &room))
                return 1;
            printf("%s %zu\n", out, mbstowcs(NULL, out, 0));
        }"#;
    let guests = project(code, "gcc main.c -o dynamic; gcc -static main.c -o static");
    for app in ["main.c", "./dynamic", "./static"] {
        assert_eq!(guests.run_in_ring0(app).succeeds(), "あ 1\n", "{app}");
    }
}

#[test]
fn the_host_s_interpreters_and_openssl_load_their_modules() {
    let python = "import sqlite3, ssl, json; print(json.dumps(sqlite3.connect('').execute('select 42').fetchone()))";
    for (program, args, expected) in [
        ("/usr/bin/python3", &["-c", python][..], "[42]"),
        ("/usr/bin/perl", &["-MPOSIX", "-MData::Dumper", "-e", "print Dumper floor 42.5"], "42"),
        ("/usr/bin/openssl", &["md4", "-provider", "legacy"], "31d6cfe0d16ae931b73c59d7e0c089c0"),
    ] {
        let output = run(program, "--under").arg(THEN_COUNTERS).arg("--").args(args).succeeds();
        assert!(output.contains(expected) && counter(&output, "bypass") > 0, "{program}: {output}");
    }
}

#[test]
fn a_shell_is_at_bin_sh_and_the_user_has_an_account() {
    let code = r#"#include <grp.h>
        #include <pwd.h>
        #include <unistd.h>
        int main(void)
        {
            printf("%s %s\n", getpwuid(getuid())->pw_name, getgrgid(getgid())->gr_name);
            fflush(stdout);
            return system("echo $HOME >$HOME/file && read home <$HOME/file && echo $home >/dev/stdout");
        }"#;
    let guests = project(code, "");
    let output = guests.run_in_ring0("main.c --program bash --user 7:8").succeeds();
    assert_eq!(output, "user7 group8\n/home/user7\n");
}

#[test]
fn exec_brings_a_script_s_interpreter_or_names_it() {
    let guests = Guests::new();
    guests.folder.write("orphan", "#!/no/such\n");
    guests.shell("chmod +x orphan").succeeds();
    guests.ukl("run --timeout 300 /bin/sleep -d --name g --file orphan:/ -- 300").succeeds();
    assert_has(&guests.ukl("exec g zcat --version").succeeds(), &["gzip"]);
    guests.ukl("exec g /orphan").refuses(&["its interpreter, /no/such"]);
}

#[test]
fn the_default_memory_fits_a_large_program() {
    let code = r#"const volatile char table[200 << 20] = { 42 };
        int main(void) { printf("%d\n", table[0] + table[sizeof(table) - 1]); }"#;
    let guests = project(code, "gcc main.c -o app");
    assert_eq!(guests.run_in_ring0("./app").succeeds(), "42\n");
}

#[test]
fn every_value_of_workdir_and_limits_works() {
    let guests = Guests::new();
    let names = "cpu fsize data stack core rss nproc nofile memlock as locks sigpending msgqueue nice rtprio rttime";
    let unlimited: Vec<_> = names.split(' ').map(|name| format!("{name} = -1")).collect();
    for (workdir, limits, files) in
        [("/", unlimited.join(", "), 1 << 20), ("/dev/shm", "nofile = 2000000".into(), 2_000_000)]
    {
        let manifest = format!(
            "[build]\nexecutable = \"/bin/sh\"\n[run]\nworkdir = \"{workdir}\"\nlimits = {{ {limits} }}\n\
             startup = [\"\"\"\necho saved >/tmp/line\n\"\"\"]\nargs = [\"-c\", \"pwd; ulimit -n; read l </tmp/line; echo $l\"]\n"
        );
        guests.folder.write("ukl.toml", manifest.replace('\n', "\r\n"));
        assert_eq!(
            guests.ukl("run --timeout 300").succeeds(),
            format!("{workdir}\n{files}\nsaved\n")
        );
    }
}

#[test]
fn cmake_and_meson_find_the_host_s_libraries_and_what_those_need() {
    // libelf.a needs libz.a, which neither build names.
    let code = r#"#include <libelf.h>
        #include <math.h>
        int main(int argc) { printf("%d %.0f\n", elf_compress(NULL, 0, 0), cbrt(27.0 + !argc)); }"#;
    let cmake = "cmake_minimum_required(VERSION 3.13)\nproject(app C)\nfind_library(ELF elf)\nfind_library(M m)\n\
                 find_package(Threads)\nadd_executable(app main.c)\ntarget_link_libraries(app ${ELF} ${M} Threads::Threads)\n";
    let meson = "project('app', 'c')\nmath = meson.get_compiler('c').find_library('m')\n\
                 executable('app', 'main.c', dependencies: [dependency('libelf'), dependency('threads'), math])\n";
    for (file, text, script) in [
        ("CMakeLists.txt", cmake, "cmake -B build && cmake --build build"),
        ("meson.build", meson, "meson setup build && meson compile -C build"),
    ] {
        let guests = project(code, "");
        guests.folder.write(file, text);
        guests.folder.write(
            "ukl.toml",
            format!("[build]\nscript = [\"{script}\"]\noutput = \"build/app\"\n"),
        );
        assert_eq!(guests.run_in_ring0(".").succeeds(), "-1 3\n", "{file}");
    }

    let guests = project("int main(void) {}", "gcc -shared -xc /dev/null -o libonly.so");
    guests
        .folder
        .write("ukl.toml", "[build]\nsources = [\"main.c\"]\nlink-flags = [\"./libonly.so\"]\n");
    guests.ukl("build").refuses(&["links statically", "libonly.a"]);
}

#[test]
fn the_stack_is_executable_only_if_the_program_asks() {
    let code = r#"int main(int argc)
        {
            int numbers[] = { 2, 3, 1 };
            int compare(const void *left, const void *right) { return argc * (*(int *)left - *(int *)right); }
            qsort(numbers, 3, sizeof(int), compare);
            printf("%d%d%d\n", numbers[0], numbers[1], numbers[2]);
        }"#;
    assert_eq!(project(code, "").run_in_ring0("main.c").succeeds(), "123\n");
    let maps = run(probe(), "-- cat /proc/self/maps").succeeds();
    assert!(
        maps.lines().any(|line| line.contains(" rw-p ") && line.ends_with("[stack]")),
        "{maps}"
    );
}

#[test]
fn appended_data_is_found_from_either_end() {
    let code = r#"#include <elf.h>
        static void show(FILE *self, long offset, int whence)
        {
            char text[8] = "";
            fseek(self, offset, whence);
            fread(text, 1, 7, self);
            puts(text);
        }
        int main(void)
        {
            FILE *self = fopen("/proc/self/exe", "r");
            Elf64_Ehdr header;
            fread(&header, sizeof(header), 1, self);
            show(self, -7, SEEK_END);
            show(self, header.e_shoff + header.e_shnum * header.e_shentsize, SEEK_SET);
            if (getenv("OFFSET"))
                show(self, atol(getenv("OFFSET")), SEEK_SET);
        }"#;
    let guests =
        project(code, "gcc -static main.c -o app; stat -c %s app >offset; printf PAYLOAD >>app");
    let output = guests.run_in_ring0("./app --env OFFSET=$(cat offset)").exits(0);
    assert_eq!(text(&output.stdout), "PAYLOAD\n".repeat(3));
    assert_has(&text(&output.stderr), &["sites go to the gate"]);

    let manifest =
        "[build]\nscript = [\"$CC main.c -o app\", \"printf PAYLOAD >>app\"]\noutput = \"app\"\n";
    guests.folder.write("ukl.toml", manifest);
    assert_eq!(guests.run_in_ring0(".").succeeds(), "PAYLOAD\n".repeat(2));
}

#[test]
fn backtraces_flame_graphs_and_gdb_name_a_movable_program_and_its_libraries() {
    let code = r#"#include <time.h>
        long in_library(long *);
        long in_program(long *pointer) { return in_library(pointer) + 1; }
        int main(void)
        {
            long total = 0;
            while (!getenv("CRASH") && clock() < CLOCKS_PER_SEC)
                in_program(&total);
            return in_program(getenv("CRASH") ? NULL : &total) < 0;
        }"#;
    let build = "echo 'int getppid(void); long in_library(long *p) { for (int i = 0; i < 999; i++) *p += getppid(); return *p; }' |
            gcc -shared -fPIC -xc - -o libown.so
        gcc -pie -fPIE main.c -L. -lown '-Wl,-rpath,$ORIGIN' -o app; strip app -o bare";
    let guests = project(code, build);

    let crash = text(&guests.run_in_ring0("./app --env CRASH=1").exits(139).stderr);
    assert_has(
        &crash,
        &["in_library in libown.so", "in_program in app", "main in app", "in libc.so.6"],
    );

    guests.ukl("profile --timeout 300 ./app -- check").succeeds();
    let stacks = std::fs::read_to_string(guests.folder.join("flamegraph.folded")).unwrap();
    let is_whole = |stack: &str| {
        stack.starts_with("app;")
            && stack.contains(";main;in_program;in_library;getppid;")
            && stack.contains("_[k]")
    };
    assert!(stacks.lines().any(is_whole), "{stacks}");

    for (app, caller) in [("./app", " in in_program ()"), ("./bare", " in ?? ()")] {
        let mut debug = guests.ukl(&format!("debug --timeout 300 {app} --batch"));
        let session = debug
            .args(["--ex", "hbreak in_library", "--ex", "continue", "--ex", "backtrace"])
            .succeeds();
        assert_has(&session, &[" in in_library ()", caller, "__libc_start_main"]);
    }
}
