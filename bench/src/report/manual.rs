//! The tables and the plots in `docs/`.

use std::error::Error;
use std::fs;
use std::path::Path;

use super::plot;
use super::quotes::{Quote, Section};
use super::results::Results;

fn markers(section: Section) -> [&'static str; 2] {
    match section {
        Section::Apply => ["<!-- BEGIN RESULTS -->", "<!-- END RESULTS -->"],
        Section::SetAside => ["<!-- BEGIN SET ASIDE RESULTS -->", "<!-- END SET ASIDE RESULTS -->"],
        Section::Copy => ["<!-- BEGIN COPY RESULTS -->", "<!-- END COPY RESULTS -->"],
        Section::Verify => ["<!-- BEGIN VERIFY RESULTS -->", "<!-- END VERIFY RESULTS -->"],
    }
}

/// Replaces every figure of `sections` or none, so that no table mixes two machines or two builds.
pub fn write(results: &Results, sections: &[Section], docs: &Path) -> Result<(), Box<dyn Error>> {
    let path = docs.join("performance.md");
    let mut page = fs::read_to_string(&path)?;
    for &section in sections {
        let (figures, [begin, end]) = (figures(results, section)?, markers(section));
        let parts = page.split_once(begin).zip(page.split_once(end));
        let ((before, _), (_, after)) =
            parts.ok_or_else(|| format!("{} lacks {begin} or {end}", path.display()))?;
        page = format!("{before}{begin}\n\n{figures}\n{end}{after}");
    }
    fs::write(&path, page)?;
    if sections.contains(&Section::Apply) { plot::write(results, docs) } else { Ok(()) }
}

fn figures(results: &Results, section: Section) -> Result<String, String> {
    let mut text = format!(
        "Measured in one run: {}.\n\n\
         | Case | What it is | Baseline | parallel_apply | Ratio | Workload |\n\
         |---|---|--:|--:|--:|---|\n",
        results.conditions
    );
    for quote in section.quotes() {
        let Quote { workload, case, title, meaning } = quote;
        let row = quote
            .find(results)
            .ok_or_else(|| format!("{workload} has no figure for \"{case}\""))?;
        text += &format!("| **{title}** | {meaning} | {} | `{workload}` |\n", row.without_target());
    }
    if section != Section::Apply {
        return Ok(text);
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

    fn all() -> Vec<&'static Quote> {
        Section::ALL.iter().flat_map(|section| section.quotes()).collect()
    }

    fn results(quoted: &[&Quote], machine: &str, stock: f64) -> Results {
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
        let tables = Section::ALL.iter().flat_map(|section| markers(*section)).collect::<Vec<_>>();
        let page = format!("before\n{}\nafter\n", tables.join("\n"));
        fs::write(path.join("performance.md"), page).unwrap();
        write(&results(&all(), "first machine", 7.0), Section::ALL, &path).unwrap();
        (docs, move |file| fs::read_to_string(path.join(file)).unwrap())
    }

    #[test]
    fn a_run_replaces_every_figure_and_keeps_the_prose() {
        let (docs, read) = docs_of_one_run();

        write(&results(&all(), "second machine", 3.0), Section::ALL, docs.path()).unwrap();

        let page = read("performance.md");
        assert!(page.starts_with("before\n") && page.ends_with("\nafter\n"), "{page}");
        assert_eq!(page.matches("3.00x").count(), all().len(), "{page}");
        for stale in ["first machine", "7.00x", "9.00x", "missed"] {
            assert!(!page.contains(stale), "{page}");
        }
        assert!(read(plot::HEADLINE).contains("3.0x"));
        assert!(read(plot::SCALING).contains("catch-up"));
    }

    #[test]
    fn a_run_of_one_section_leaves_the_other_with_its_conditions_and_plots() {
        let (docs, read) = docs_of_one_run();
        let [begin, end] = markers(Section::Copy);
        let (page, headline) = (read("performance.md"), read(plot::HEADLINE));

        write(&results(&all(), "second machine", 3.0), &[Section::Copy], docs.path()).unwrap();

        let new_page = read("performance.md");
        let (apply, rest) = new_page.split_once(begin).unwrap();
        let (copy, later) = rest.split_once(end).unwrap();
        assert_eq!(later, page.split_once(end).unwrap().1);
        assert_eq!(apply, page.split_once(begin).unwrap().0);
        assert!(copy.contains("second machine") && !copy.contains("7.00x"), "{copy}");
        assert_eq!(read(plot::HEADLINE), headline);
    }

    #[test]
    fn a_run_that_lacks_a_figure_changes_nothing() {
        let (docs, read) = docs_of_one_run();
        let files = || ["performance.md", plot::HEADLINE, plot::SCALING].map(&read);
        let before = files();
        let mut quoted = all();
        let lacking = quoted.pop().unwrap();

        let refusal = write(&results(&quoted, "second machine", 3.0), Section::ALL, docs.path());

        assert!(refusal.unwrap_err().to_string().contains(lacking.workload));
        assert_eq!(files(), before);
    }
}
