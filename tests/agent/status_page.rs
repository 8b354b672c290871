//! The status page, in a real browser.

use gpuscale_tests::kubernetes::JOBS;
use gpuscale_tests::{Browser, Exporter, Rules, wait_until};
use serde_json::json;

use crate::support::{job, routing_only, rule, three_tiers};

const MARKUP: &str = r#"<img src="x\" onerror=alert(1)>"#;

#[test]
fn it_follows_the_agent_keeps_names_as_text_and_fits_a_phone_in_the_dark() {
    let (cluster, exporter) = (three_tiers(), Exporter::simulated("2", &[]));
    cluster.add_deployment("web", 2);
    cluster.make_ready("web", 2);
    cluster.create(JOBS, job("huge", 1, "memory=200GiB"));
    exporter.drive("load=50%");
    let scaling = rule("web", "gpus: {pool: a}, signals: [duty_cycle: 50%]")
        .replace("name: web", &format!("name: '{MARKUP}'"));
    let text = format!(
        "exporters: [{{url: '{}', labels: {{pool: a}}}}]\nscaling:\n{scaling}{}",
        exporter.url(),
        routing_only()
    );
    let mut agent = Rules::new(&text).on(&cluster).start("");
    let browser = Browser::start();
    browser.open(&agent.url("/"));

    for text in [
        MARKUP,
        "2 of 2 ready",
        "duty_cycle 50%",
        "of 8 GPUs in use",
        "no tier fits 1 GPU of 200 GiB",
    ] {
        browser.wait_for_text(text);
    }
    assert_eq!(browser.evaluate("document.images.length"), 0);
    wait_until("the chart", || {
        browser.evaluate("document.querySelector('path.reading')?.getBBox().width > 0") == true
    });

    assert_eq!(agent.metrics().select("gpuscale_replicas")[0].label("rule"), MARKUP);
    exporter.drive("load=100%");
    browser.wait_for_text("grow from");
    browser.wait_for_text("2 of 4 ready");

    let brightness = |of: &str| {
        format!(
            "getComputedStyle(document.body).{of}.match(/\\d+/g).reduce((sum, part) => sum + +part, 0)"
        )
    };
    for (scheme, is_dark) in [("light", false), ("dark", true)] {
        browser.emulate(360, scheme);
        assert_eq!(
            browser.evaluate(&format!(
                "{} < {}",
                brightness("backgroundColor"),
                brightness("color")
            )),
            is_dark
        );
        assert_eq!(browser.evaluate("document.documentElement.scrollWidth <= innerWidth"), true);
    }
    assert_eq!(browser.evaluate("performance.getEntriesByType('resource').filter((asset) => !asset.name.startsWith(origin)).length"), 0);
    assert_eq!(browser.log(), json!([]));

    agent.process.kill();
    browser.wait_for_text("The agent does not answer");
}
