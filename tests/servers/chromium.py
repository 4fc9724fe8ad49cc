"""The machine's own Chromium, headless, driven by Playwright."""

from contextlib import ExitStack

from playwright.sync_api import sync_playwright

from tests.servers.programs import find_program


class Chromium:
    """While this is open, Playwright's event loop occupies the thread, so `asyncio.run` cannot be used."""

    def __enter__(self):
        program = find_program("chromium", "chromium-browser", "google-chrome")
        with ExitStack() as stack:
            playwright = stack.enter_context(sync_playwright())
            self.browser = playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])
            stack.callback(self.browser.close)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def new_page(self, width=1280, height=900, **options):
        """A Playwright page. Its `errors` collects console errors and uncaught exceptions."""
        page = self.browser.new_page(viewport={"width": width, "height": height}, **options)
        page.errors = []
        page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        return page
