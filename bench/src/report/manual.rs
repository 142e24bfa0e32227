//! The table and the plots in `docs/`.

use std::error::Error;
use std::fs;
use std::path::Path;

use super::results::Results;
use super::{plot, quotes};

const BEGIN: &str = "<!-- BEGIN RESULTS -->";
const END: &str = "<!-- END RESULTS -->";

/// Replaces every figure or none, so that the page never mixes two machines or two builds.
pub fn write(results: &Results, docs: &Path) -> Result<(), Box<dyn Error>> {
    let figures = figures(results)?;
    let path = docs.join("performance.md");
    let page = fs::read_to_string(&path)?;
    let parts = page.split_once(BEGIN).zip(page.split_once(END));
    let ((before, _), (_, after)) =
        parts.ok_or_else(|| format!("{} lacks {BEGIN} or {END}", path.display()))?;
    fs::write(&path, format!("{before}{BEGIN}\n\n{figures}\n{END}{after}"))?;
    plot::write(results, docs)
}

fn figures(results: &Results) -> Result<String, String> {
    let mut text = format!(
        "Measured in one run: {}.\n\n\
         | Case | What it is | Baseline | parallel_apply | Ratio | Workload |\n\
         |---|---|--:|--:|--:|---|\n",
        results.conditions
    );
    for quote in quotes::ALL {
        let quotes::Quote { workload, case, title, meaning } = quote;
        let row = quote
            .find(results)
            .ok_or_else(|| format!("{workload} has no figure for \"{case}\""))?;
        text += &format!("| **{title}** | {meaning} | {} | `{workload}` |\n", row.without_target());
    }
    let (headline, scaling) = (plot::HEADLINE, plot::SCALING);
    Ok(format!(
        "{text}\n![Time taken, as a share of stock apply's]({headline})\n\n\
         ![Speed by number of workers with slow rows, a simulation]({scaling})\n"
    ))
}

#[cfg(test)]
mod tests {
    use super::super::row::{Row, Unit};
    use super::*;

    fn results(quoted: &[quotes::Quote], machine: &str, stock: f64) -> Results {
        let mut results = Results::new(machine.to_owned());
        for quote in quoted {
            let row = Row::new(quote.case, Unit::Seconds, &[stock], &[1.0], |time| Some(*time));
            results.add(quote.workload, vec![row.target(9.0).scaling("catch-up", 4)]);
        }
        results
    }

    fn docs_of_one_run() -> (tempfile::TempDir, impl Fn(&str) -> String) {
        let docs = tempfile::tempdir().unwrap();
        let path = docs.path().to_owned();
        fs::write(path.join("performance.md"), format!("before\n{BEGIN}\n{END}\nafter\n")).unwrap();
        write(&results(quotes::ALL, "first machine", 7.0), &path).unwrap();
        (docs, move |file| fs::read_to_string(path.join(file)).unwrap())
    }

    #[test]
    fn a_run_replaces_every_figure_and_keeps_the_prose() {
        let (docs, read) = docs_of_one_run();

        write(&results(quotes::ALL, "second machine", 3.0), docs.path()).unwrap();

        let page = read("performance.md");
        assert!(page.starts_with("before\n") && page.ends_with("\nafter\n"), "{page}");
        assert_eq!(page.matches("3.00x").count(), quotes::ALL.len(), "{page}");
        for stale in ["first machine", "7.00x", "9.00x", "missed"] {
            assert!(!page.contains(stale), "{page}");
        }
        assert!(read(plot::HEADLINE).contains("3.0x"));
        assert!(read(plot::SCALING).contains("catch-up"));
    }

    #[test]
    fn a_run_that_lacks_a_figure_changes_nothing() {
        let (docs, read) = docs_of_one_run();
        let files = || ["performance.md", plot::HEADLINE, plot::SCALING].map(&read);
        let before = files();

        let refusal = write(&results(&quotes::ALL[1..], "second machine", 3.0), docs.path());

        assert!(refusal.unwrap_err().to_string().contains(quotes::ALL[0].workload));
        assert_eq!(files(), before);
    }
}
