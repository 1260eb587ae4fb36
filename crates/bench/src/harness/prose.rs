//! Seeded text that compresses about as well as English does.

use fastrand::Rng;

const VOCABULARY: usize = 3000;
/// Each letter about as often as in English.
const CONSONANTS: &[u8] = b"tttttnnnnsssshhhrrrrddlllccmmwfgypbvk";
const VOWELS: &[u8] = b"eeeeaaaooiiu";

pub struct Prose {
    pub(super) random: Rng,
    /// The commonest and shortest first.
    words: Vec<String>,
}

impl Prose {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let word = |rank: usize| {
            let length = 2 + (rank + 1).ilog2() as usize / 2 + random.usize(..3);
            let alphabets = [CONSONANTS, VOWELS].into_iter().cycle().skip(random.usize(..2));
            alphabets
                .take(length)
                .map(|from| char::from(from[random.usize(..from.len())]))
                .collect()
        };
        let words = (0..VOCABULARY).map(word).collect();
        Self { random, words }
    }

    /// An index below `count` by Zipf's law: a few are very common, most are rare.
    pub(super) fn rank(&mut self, count: usize) -> usize {
        ((count + 1) as f64).powf(self.random.f64()) as usize - 1
    }

    /// One sentence and its newline.
    pub fn line(&mut self) -> String {
        let ranks: Vec<usize> =
            (0..self.random.usize(4..16)).map(|_| self.rank(VOCABULARY)).collect();
        let words: Vec<&str> = ranks.into_iter().map(|rank| self.words[rank].as_str()).collect();
        let mut line = words.join(" ") + ".\n";
        line[..1].make_ascii_uppercase();
        line
    }

    pub fn text(&mut self, size: usize) -> String {
        let mut text = String::with_capacity(size);
        while text.len() < size {
            text += &self.line();
        }
        text.truncate(size);
        text
    }
}
