//! Stand-ins under the real loader, with a mock of the runtime.

mod common;

use bulkhead_elf::{Elf, Exports, stand_in};
use common::{Workshop, stdout};
use std::fs;
use std::path::PathBuf;
use std::process::Command;

/// Prints the plan when attached. A call returns its index plus its argument.
const RUNTIME: &str = r#"
    #include <stdio.h>
    struct descriptor { void *attached; unsigned long length; char plan[]; };
    void bulkhead_attach(struct descriptor *d) {
        printf("%p %.*s\n", d->attached, (int)d->length, d->plan);
        d->attached = (void *)1000;
    }
    __asm__(".text; .globl bulkhead_call; .type bulkhead_call, @function; bulkhead_call:"
            "lea -1000(%r11, %rdi), %rax; add (%r10), %rax; ret");
"#;

const VERSIONED: &str = r#"
    int data = 1;
    __thread int per_thread;
    int plain(int x) { return -1; }
    __attribute__((weak)) int feeble(int x) { return -1; }
    static int chosen(int x) { return -1; }
    static void *choose(void) { return chosen; }
    int indirect(int) __attribute__((ifunc("choose")));
    __attribute__((symver("twice@OLD"))) int twice_old(int x) { return -1; }
    __attribute__((symver("twice@@NEW"))) int twice_new(int x) { return -1; }
    __asm__(".text; .globl untyped; untyped: ret");
"#;
const VERSIONS: &str = "OLD { global: feeble; data; local: twice_*; }; NEW { indirect; } OLD;";

struct Fixture {
    shop: Workshop,
    stand_in: PathBuf,
    /// `name` or `name@version`, by index.
    exports: Vec<String>,
}

impl Fixture {
    fn new(source: &str, flags: &str) -> Self {
        let shop = Workshop::new();
        shop.write("versions", VERSIONS);
        shop.library("runtime.so", RUNTIME, "");
        let real = fs::read(shop.library("real/libsubject.so", source, flags)).unwrap();
        let exports = Exports::read(&Elf::parse(&real).unwrap()).unwrap();
        let bytes = stand_in("libsubject.so".as_ref(), &exports, b"the plan");
        assert_eq!(
            Exports::read(&Elf::parse(&bytes).unwrap()).unwrap().table().len(),
            exports.table().len()
        );
        let exports = exports.table().into_iter().map(|export| {
            let parts = [Some(export.name), export.version].into_iter().flatten();
            parts.map(|part| part.into_string().unwrap()).collect::<Vec<_>>().join("@")
        });
        Self { stand_in: shop.write("fake/libsubject.so", bytes), exports: exports.collect(), shop }
    }

    fn versioned() -> Self {
        Self::new(VERSIONED, "-Wl,--version-script,versions")
    }

    /// Runs `body` with the stand-in in the real library's place. Returns what follows the plan.
    fn run(&self, body: &str, flags: &str) -> String {
        let source = format!(
            "#define _GNU_SOURCE\n#include <dlfcn.h>\n#include <stdio.h>\ntypedef int f(int);\n\
             int main(void) {{ {body} }}"
        );
        let mut main = Command::new(self.shop.cc("main", &source, flags));
        main.env("LD_PRELOAD", self.shop.path("runtime.so"));
        let output = stdout(main.env("LD_LIBRARY_PATH", self.stand_in.parent().unwrap()));
        output.strip_prefix("(nil) the plan\n").expect(&output).to_owned()
    }

    fn named(&self, indexes: &str) -> Vec<&str> {
        let indexes = indexes.split_whitespace().map(|index| index.parse::<usize>().unwrap());
        indexes.map(|index| &*self.exports[index]).collect()
    }
}

#[test]
fn linked_calls_reach_the_runtime_with_their_index_and_arguments() {
    let fixture = Fixture::versioned();
    let body = r#"f plain, feeble, indirect, twice, untyped;
        printf("%d %d %d %d %d", plain(7) - 7, feeble(0), indirect(0), twice(0), untyped(0));"#;
    let expected = ["plain", "feeble@OLD", "indirect@NEW", "twice@NEW", "untyped"];
    assert_eq!(fixture.named(&fixture.run(body, "-Lreal -lsubject")), expected);
    assert_eq!(fixture.exports.len(), expected.len() + 1, "{:?}", fixture.exports);
}

#[test]
fn hidden_versions_stay_and_data_goes() {
    let fixture = Fixture::versioned();
    let body = r#"void *h = dlopen("libsubject.so", RTLD_LAZY);
        if (dlsym(h, "data") || dlsym(h, "per_thread") || dlvsym(h, "feeble", "NEW")) return 1;
        f *old = dlvsym(h, "twice", "OLD"), *usual = dlsym(h, "twice");
        dlclose(h);
        printf("%d %d", old(0), usual(0));"#;
    assert_eq!(fixture.named(&fixture.run(body, "")), ["twice@OLD", "twice@NEW"]);
}

#[test]
fn thousands_of_functions_are_all_found_from_either_hash_style() {
    let names: Vec<_> = (0..3000).map(|number| format!("f{number}")).collect();
    let lines = names.iter().map(|name| format!("__asm__(\".text; .globl {name}; {name}: ret\");"));
    let source: String = lines.collect();
    for style in ["gnu", "sysv"] {
        let fixture = Fixture::new(&source, &format!("-Wl,--hash-style={style}"));
        let body = r#"void *h = dlopen("libsubject.so", RTLD_NOW);
            for (int i = 0; i < 3000; i++) {
                char name[9];
                sprintf(name, "f%d", i);
                printf("%d ", ((f *)dlsym(h, name))(0));
            }"#;
        assert_eq!(fixture.named(&fixture.run(body, "")), names);
    }
}

#[test]
fn it_is_hardened_and_needs_nothing() {
    let fixture = Fixture::versioned();
    let output = Command::new("readelf").arg("-aW").arg(&fixture.stand_in).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    let text = String::from_utf8(output.stdout).unwrap();
    for present in ["[libsubject.so]", "BIND_NOW", "NOW NODELETE", "GNU_STACK", "Bulkhead "] {
        assert!(text.contains(present), "no {present} in {text}");
    }
    for absent in ["NEEDED", "TEXTREL", "RWE", "IFUNC", "WEAK"] {
        assert!(!text.contains(absent), "{absent} in {text}");
    }
    let body = r#"char line[999];
        FILE *maps = fopen("/proc/self/maps", "r");
        while (fgets(line, sizeof line, maps)) fputs(line, stdout);"#;
    let maps = fixture.run(body, "-Lreal -lsubject");
    let own = maps.lines().filter(|line| line.ends_with("libsubject.so"));
    let rights: Vec<_> = own.map(|line| line.split(' ').nth(1).unwrap()).collect();
    assert_eq!(rights, ["r--p", "r--p", "rw-p", "r--p", "r-xp"]);
}
