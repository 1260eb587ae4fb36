//! What glibc's loader has built in, or learns from the CPU.

use std::arch::is_x86_feature_detected as has;
use std::arch::x86_64::__cpuid;
use std::path::{Path, PathBuf};

/// The x86-64 ABI fixes the loader's path.
pub const LOADER: &str = "/lib64/ld-linux-x86-64.so.2";
pub const LOADER_NAME: &str = "ld-linux-x86-64.so.2";

pub struct System {
    /// The value of `$LIB`.
    pub lib: PathBuf,
    pub default_directories: Vec<PathBuf>,
    /// The subdirectories of `glibc-hwcaps` that this CPU can use, best first.
    pub levels: &'static [&'static str],
}

impl System {
    pub fn detect() -> Self {
        // A distribution installs the loader in the directory that it builds in as `$LIB`.
        let loader = Path::new(LOADER).canonicalize().unwrap_or_else(|_| LOADER.into());
        let directory = loader.parent().unwrap_or(&loader);
        let lib = directory.strip_prefix("/usr").or(directory.strip_prefix("/"));
        let lib = lib.unwrap_or(directory).to_owned();

        let mut default_directories = vec![Path::new("/").join(&lib), Path::new("/usr").join(&lib)];
        let is_multiarch = lib.components().count() > 1;
        if is_multiarch {
            default_directories.extend(["/lib", "/usr/lib"].map(PathBuf::from));
        }
        Self { lib, default_directories, levels: levels() }
    }
}

/// The value of `$PLATFORM`. glibc renames it on Intel's CPUs only.
pub fn platform() -> &'static str {
    let is_intel = __cpuid(0).ebx.to_le_bytes() == *b"Genu";
    if is_intel && has_level_3() { "haswell" } else { "x86_64" }
}

fn levels() -> &'static [&'static str] {
    const LEVELS: [&str; 3] = ["x86-64-v4", "x86-64-v3", "x86-64-v2"];
    let supported = [has_level_2(), has_level_3(), has_level_4()];
    &LEVELS[LEVELS.len() - supported.iter().take_while(|&&level| level).count()..]
}

fn has_level_2() -> bool {
    has!("cmpxchg16b") && has!("popcnt") && has!("ssse3") && has!("sse4.1") && has!("sse4.2")
}

fn has_level_3() -> bool {
    let vectors = has!("avx2") && has!("f16c") && has!("fma");
    vectors && has!("bmi1") && has!("bmi2") && has!("lzcnt") && has!("movbe")
}

fn has_level_4() -> bool {
    has!("avx512f") && has!("avx512bw") && has!("avx512cd") && has!("avx512dq") && has!("avx512vl")
}
