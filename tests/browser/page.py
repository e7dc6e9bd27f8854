"""A report in a headless browser, operated by WebDriver as a reader would."""

import csv
import io
import os
import shutil

from selenium import webdriver
from selenium.webdriver import Keys
from selenium.webdriver.support.wait import WebDriverWait

CHROMIUM_ARGUMENTS = (
    *("--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
)
IS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0
TIMEOUT_SECONDS = 40


def find_program(*names):
    path = next(filter(None, map(shutil.which, names)), None)
    assert path, f"Install {names[0]}, and put it on the PATH."
    return path


def start_browser(name, download_directory):
    """Return the driver of "chromium" or "firefox". Explicit paths keep Selenium offline."""
    if name == "firefox":
        options = webdriver.FirefoxOptions()
        options.binary_location, options.enable_bidi = find_program("firefox", "firefox-esr"), True
        options.add_argument("-headless")
        options.set_preference("browser.download.folderList", 2)
        options.set_preference("browser.download.dir", str(download_directory))
        options.set_preference("browser.download.alwaysOpenPanel", False)
        return webdriver.Firefox(options, webdriver.FirefoxService(find_program("geckodriver")))
    options = webdriver.ChromeOptions()
    options.binary_location, options.enable_bidi = find_program("chromium", "google-chrome"), True
    for argument in (*CHROMIUM_ARGUMENTS, *["--no-sandbox"] * IS_ROOT):
        options.add_argument(argument)
    options.add_experimental_option(
        "prefs", {"download.default_directory": str(download_directory)}
    )
    return webdriver.Chrome(options, webdriver.ChromeService(find_program("chromedriver")))


def parse_tsv(text):
    return list(csv.reader(io.StringIO(text, newline=""), delimiter="\t"))


class ReportPage:
    """Selectors are CSS, and match only elements that are displayed."""

    def __init__(self, driver, download_directory):
        self.driver, self.download_directory = driver, download_directory

    def wait_until(self, get_value):
        return WebDriverWait(self.driver, TIMEOUT_SECONDS, 0.05).until(lambda _: get_value())

    def run_script(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def set_viewport(self, width, height=768):
        viewport = {"width": width, "height": height}
        context = self.driver.current_window_handle
        self.driver.browsing_context.set_viewport(context=context, viewport=viewport)

    def open_report(self, path, width=1366):
        self.driver.get("about:blank")
        self.set_viewport(width)
        self.driver.get(path.as_uri())
        self.wait_for_view()
        self.run_script(
            "window.errors = []; window.onerror = (message) => window.errors.push(message)"
        )

    def wait_for_view(self, heading=""):
        script = "return document.body?.ariaBusy === 'false'"
        self.wait_until(lambda: self.run_script(script) and heading in self.get_text("h1"))

    def find_elements(self, selector, expression="element"):
        """Return the JavaScript `expression` of each `element` that matches `selector`."""
        script = f"""return [...document.querySelectorAll(arguments[0])]
          .filter((element) => element.checkVisibility()).map((element) => {expression})"""
        return self.run_script(script, selector)

    def list_texts(self, selector):
        return self.find_elements(selector, "element.textContent")

    def list_boxes(self, selector):
        return self.find_elements(selector, "element.getBoundingClientRect().toJSON()")

    def get_text(self, selector):
        return " ".join(" ".join(self.list_texts(selector)).split())

    def click_text(self, selector, text):
        element = self.find_elements(selector)[self.list_texts(selector).index(text)]
        self.run_script("arguments[0].scrollIntoView({block: 'center'})", element)
        element.click()

    def follow_link(self, text, scope="main"):
        self.click_text(f"{scope} a", text)
        self.wait_for_view()

    def type_text(self, selector, text):
        element = self.find_elements(selector)[0]
        element.send_keys(Keys.CONTROL, "a")
        element.send_keys(text)

    def search_nodes(self, query):
        self.type_text("#query", query)
        self.wait_for_view(f"found for “{query}”")

    def read_table(self, scope):
        """Return the displayed rows of the first table in `scope`, as dicts by heading."""
        cells = "[...element.rows].map((row) => [...row.cells].map((cell) => cell.textContent))"
        header, *rows = self.find_elements(f"{scope} table", cells)[0]
        return [dict(zip(header, row, strict=True)) for row in rows]

    def read_all_pages(self, scope):
        rows = self.read_table(scope)
        while "Next" in self.list_texts(f"{scope} button:enabled"):
            self.click_text(f"{scope} button", "Next")
            rows += self.read_table(scope)
        return rows

    def copy_table(self, scope):
        """Click Copy and paste, and return the clipboard's plain text and its HTML."""
        self.click_text(f"{scope} button", "Copy")
        self.run_script(
            """window.pasted = null;
            addEventListener("paste", (event) => {
              const types = ["text/plain", "text/html"];
              window.pasted = types.map((type) => event.clipboardData.getData(type));
              event.preventDefault();
            }, { once: true });"""
        )
        self.find_elements("#query")[0].send_keys(Keys.CONTROL, "v")
        return self.wait_until(lambda: self.run_script("return window.pasted"))

    def download_table(self, scope):
        """Click Download, and return the path of the complete file."""
        for path in self.download_directory.iterdir():
            path.unlink()
        self.click_text(f"{scope} button", "Download")

        def find_download():
            paths = list(self.download_directory.iterdir())
            is_complete = [path.suffix for path in paths] == [".tsv"] and paths[0].stat().st_size
            return is_complete and paths[0]

        return self.wait_until(find_download)

    def choose_file(self, path):
        self.find_elements("input[type=file]")[0].send_keys(str(path))
