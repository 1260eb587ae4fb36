// Fills an indexed table in memory with the input's words, queries and changes it, and rolls back.
#include "../workload.h"
#include <sqlite3.h>
#include <string.h>

static const char *const QUERIES[] = {
    "SELECT word, count(*) AS uses FROM words GROUP BY word ORDER BY uses DESC, word LIMIT 50",
    "SELECT count(*), sum(line) FROM words WHERE word LIKE '%a%t%'",
    "SELECT b.word FROM words a JOIN words b ON b.id = a.id + 1 WHERE a.size > 4 ORDER BY 1",
    "UPDATE words SET word = upper(word) WHERE id % 7 = 0",
    "DELETE FROM words WHERE line % 5 = 0",
    "SELECT line, sum(size), max(word) FROM words GROUP BY line",
};
enum { COUNT = sizeof QUERIES / sizeof *QUERIES };

static sqlite3 *database;
static const char *text;

static sqlite3_stmt *compile(const char *sql) {
    sqlite3_stmt *statement;
    REQUIRE(sqlite3_prepare_v2(database, sql, -1, &statement, NULL) == SQLITE_OK);
    return statement;
}

static void run(const char *sql) {
    sqlite3_stmt *statement = compile(sql);
    while (sqlite3_step(statement) == SQLITE_ROW) {
        for (int column = 0; column < sqlite3_column_count(statement); column++) {
            for (const uint8_t *byte = sqlite3_column_text(statement, column); *byte; byte++) {
                tally = mix(tally, *byte);
            }
        }
    }
    REQUIRE(sqlite3_finalize(statement) == SQLITE_OK);
}

void prepare(const uint8_t *input, size_t size) {
    (void)size;
    text = (const char *)input;
    // The WebAssembly build has no locks, so no side takes any.
    sqlite3_config(SQLITE_CONFIG_SINGLETHREAD);
    REQUIRE(sqlite3_open(":memory:", &database) == SQLITE_OK);
    run("PRAGMA temp_store = MEMORY");
    run("CREATE TABLE words(id INTEGER PRIMARY KEY, word TEXT, size INTEGER, line INTEGER)");
    run("CREATE INDEX by_word ON words(word)");
}

static void insert_words(void) {
    sqlite3_stmt *insert = compile("INSERT INTO words VALUES (NULL, ?1, length(?1), ?2)");
    int line = 0;
    for (const char *word = text; *word; word += strspn(word, " .\n")) {
        int size = (int)strcspn(word, " .\n");
        sqlite3_bind_text(insert, 1, word, size, SQLITE_STATIC);
        sqlite3_bind_int(insert, 2, line);
        REQUIRE(sqlite3_step(insert) == SQLITE_DONE);
        sqlite3_reset(insert);
        word += size;
        line += *word == '.';
    }
    sqlite3_finalize(insert);
}

void work(void) {
    tally = 0;
    run("BEGIN");
    insert_words();
    for (int i = 0; i < COUNT; i++) {
        run(QUERIES[i]);
    }
    run("ROLLBACK");
}
