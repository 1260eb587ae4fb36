//! The twelve workloads, and their inputs.

use crate::driver::{Source, source};
use crate::harness::Prose;

pub struct Workload {
    pub name: &'static str,
    pub source: Source,
    pub library: Library,
    /// Small, so that caches and page faults do not hide the cost of translated code.
    pub input: Input,
}

pub struct Library {
    /// As `-l` takes it.
    pub name: &'static str,
    pub header: &'static str,
    /// Debian's.
    pub package: &'static str,
}

/// With a size in KiB.
pub enum Input {
    Text(usize),
    Xml(usize),
}

const ZLIB: Library = Library { name: "z", header: "zlib.h", package: "zlib1g-dev" };
const OPENSSL: Library = Library { name: "crypto", header: "openssl/evp.h", package: "libssl-dev" };

pub const WORKLOADS: [Workload; 12] = [
    Workload {
        name: "deflate",
        source: source!("libraries/deflate.c"),
        library: ZLIB,
        input: Input::Text(96),
    },
    Workload {
        name: "inflate",
        source: source!("libraries/inflate.c"),
        library: ZLIB,
        input: Input::Text(256),
    },
    Workload {
        name: "zstd",
        source: source!("libraries/zstd.c"),
        library: Library { name: "zstd", header: "zstd.h", package: "libzstd-dev" },
        input: Input::Text(128),
    },
    Workload {
        name: "xz",
        source: source!("libraries/xz.c"),
        library: Library { name: "lzma", header: "lzma.h", package: "liblzma-dev" },
        input: Input::Text(128),
    },
    Workload {
        name: "bzip2",
        source: source!("libraries/bzip2.c"),
        library: Library { name: "bz2", header: "bzlib.h", package: "libbz2-dev" },
        input: Input::Text(96),
    },
    Workload {
        name: "jpeg",
        source: source!("libraries/jpeg.c"),
        library: Library { name: "jpeg", header: "jpeglib.h", package: "libjpeg-dev" },
        input: Input::Text(64),
    },
    Workload {
        name: "libxml2",
        source: source!("libraries/libxml2.c"),
        library: Library { name: "xml2", header: "libxml/xmlreader.h", package: "libxml2-dev" },
        input: Input::Xml(128),
    },
    Workload {
        name: "pcre2",
        source: source!("libraries/pcre2.c"),
        library: Library { name: "pcre2-8", header: "pcre2.h", package: "libpcre2-dev" },
        input: Input::Text(32),
    },
    Workload {
        name: "sha512",
        source: source!("libraries/sha512.c"),
        library: OPENSSL,
        input: Input::Text(16),
    },
    Workload {
        name: "chacha20",
        source: source!("libraries/chacha20.c"),
        library: OPENSSL,
        input: Input::Text(16),
    },
    Workload {
        name: "expat",
        source: source!("libraries/expat.c"),
        library: Library { name: "expat", header: "expat.h", package: "libexpat1-dev" },
        input: Input::Xml(128),
    },
    Workload {
        name: "sqlite",
        source: source!("libraries/sqlite.c"),
        library: Library { name: "sqlite3", header: "sqlite3.h", package: "libsqlite3-dev" },
        input: Input::Text(8),
    },
];

impl Input {
    pub fn generate(&self) -> String {
        match *self {
            Self::Text(size) => Prose::new(1).text(size << 10),
            Self::Xml(size) => catalog(size << 10),
        }
    }
}

/// Records with attributes, short fields, entities and a sentence of mixed content.
fn catalog(size: usize) -> String {
    let mut prose = Prose::new(1);
    let mut xml = String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<catalog>\n");
    while xml.len() < size {
        let (id, fields, sentence) = (xml.len(), prose.line(), prose.line());
        let mut words = fields.trim_end().split(' ');
        xml += &format!("  <entry id=\"e{id}\" kind=\"{}\">\n", words.next().unwrap_or_default());
        for (tag, word) in ["name", "author", "place", "topic", "tag", "tag"].iter().zip(words) {
            xml += &format!("    <{tag}>{word}</{tag}>\n");
        }
        let (first, rest) = sentence.trim_end().split_once(' ').unwrap_or_default();
        xml += &format!("    <note lang=\"en\"><em>{first}</em> &amp; {rest}</note>\n  </entry>\n");
    }
    xml + "</catalog>\n"
}
