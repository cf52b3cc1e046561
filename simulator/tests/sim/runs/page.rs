//! The HTML report, in a real browser.

use std::process::Command;

use serde_json::{Value, json};

use super::{Desk, SCENARIO, is_there};

const HOSTILE: &str = "</title><img src=x onerror=alert(1)>";

/// The report allows no script, so this page puts it in a frame and looks at it from outside.
const INSPECTOR: &str = r#"<iframe src="report.html" width="WIDTH" height="900"></iframe><script>
onload = () => {
  const page = frames[0].document, all = (selector) => [...page.querySelectorAll(selector)];
  const lightness = (element, property) => Number(getComputedStyle(element)[property].match(/\d+/)[0]);
  document.body.textContent = 'FOUND' + JSON.stringify({
    heading: page.querySelector('h1').textContent,
    foreign: all('img, script, link, [src], [href]').length,
    drawn: all('figure').filter((each) => each.querySelector('polygon, circle').getBoundingClientRect().width > 2).length,
    overflows: page.documentElement.scrollWidth > frames[0].innerWidth,
    dark: lightness(page.body, 'backgroundColor') < 128,
    contrast: Math.abs(lightness(page.body, 'backgroundColor') - lightness(all('svg text')[0], 'fill')) > 100,
  }) + 'FOUND';
};
</script>"#;

fn inspect(desk: &Desk, browser: &str, dark: bool, width: &str) -> Value {
    desk.write("inspector.html", INSPECTOR.replace("WIDTH", width));
    let mut command = Command::new(browser);
    command.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync", "--dump-dom"]);
    command.args(["--disable-background-networking", "--disable-component-update", "--allow-file-access-from-files"]);
    command.arg(format!("--blink-settings=preferredColorScheme={}", u8::from(!dark)));
    command.arg(format!("--user-data-dir={}", desk.path(&format!("profile-{dark}")).display()));
    // Chromium's sandbox does not start for root.
    if std::os::unix::fs::MetadataExt::uid(&desk.path("inspector.html").metadata().unwrap()) == 0 {
        command.arg("--no-sandbox");
    }
    let output = command.arg(format!("file://{}", desk.path("inspector.html").display())).output().unwrap();
    let dom = String::from_utf8_lossy(&output.stdout);
    let found = dom.split("FOUND").nth(1).unwrap_or_else(|| panic!("{}", String::from_utf8_lossy(&output.stderr)));
    serde_json::from_str(&found.replace("&lt;", "<").replace("&gt;", ">")).unwrap()
}

#[test]
fn each_page_shows_in_light_and_dark_and_names_stay_text() {
    let desk = Desk::new();
    desk.write(
        "hostile.yaml",
        SCENARIO.replace("name: sample", &format!("name: '{HOSTILE}'\ndescription: \"\\e[2J\"")),
    );
    let browser = std::env::var("CHROMIUM").unwrap_or_else(|_| "chromium".into());
    let has_browser = is_there("chromium", Command::new(&browser).arg("--version").output().is_ok());
    for (command, charts) in [("run", 5), ("compare", 1), ("sweep --set scale_down.after=1m,5m --max-wait 5m", 1)] {
        assert!(!desk.text(&format!("{command} hostile.yaml --html report.html")).contains('\x1b'), "{command}");
        assert!(!desk.read("report.html").contains("<img"), "{command}");
        for (dark, width) in [(false, "1200"), (true, "380")].into_iter().filter(|_| has_browser) {
            let expected = json!({
                "heading": HOSTILE, "foreign": 0, "drawn": charts, "overflows": false, "dark": dark, "contrast": true,
            });
            assert_eq!(inspect(&desk, &browser, dark, width), expected, "{command}");
        }
    }
}
