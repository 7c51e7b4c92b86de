"""The dashboard's parts, found as a screen reader would find them."""

from urllib.parse import urlencode, urlsplit

from playwright.async_api import expect

# Within one page, `goto` may return while the view before is still there.
_SWITCH = """address => new Promise(done => {
  if (location.href === address) return done();
  addEventListener("hashchange", ({ newURL }) => newURL === address && done());
  location.href = address;
})"""


class Screen:
    def __init__(self, page, url):
        self.page, self.url = page, url
        self.faults, self.strays = [], []
        self.press = page.keyboard.press
        self.diagnosis = page.get_by_role("region", name="Diagnosis")
        self.graph = page.get_by_role("listbox", name="Graph")
        self.timeline = page.get_by_role("listbox", name="Timeline")
        self.details = page.get_by_role("complementary", name="Step")
        self.dialog = page.get_by_role("dialog")
        self.rows = page.locator("tbody tr")
        self._listeners = {"pageerror": self._fail, "console": self._log, "request": self._request}

    def __enter__(self):
        for event, listener in self._listeners.items():
            self.page.on(event, listener)
        return self

    def __exit__(self, *error):
        for event, listener in self._listeners.items():
            self.page.remove_listener(event, listener)

    def _fail(self, error):
        self.faults.append(error.stack)

    def _log(self, message):
        """What the page's policy blocks is logged as an error. So is a refusal, which is none."""
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.faults.append(message.text)

    def _request(self, request):
        if urlsplit(request.url)[:2] != urlsplit(request.frame.url)[:2] and not (
            request.is_navigation_request() and request.url.startswith(self.url)
        ):
            self.strays.append(request.url)

    async def open(self, view, **query):
        address = f"{self.url}/#/{view}?{urlencode(query)}"
        if self.page.url.startswith(f"{self.url}/"):
            await self.page.evaluate(_SWITCH, address)
        else:
            await self.page.goto(address)

    async def show(self, run):
        await self.open("run", id=run.request_id)
        await expect(self.page.get_by_role("heading", level=1)).to_have_text(run.request_id)

    async def says(self, text):
        await expect(self.diagnosis.get_by_role("paragraph").first).to_contain_text(text)

    async def took(self, number, kind):
        """The run has ended, and this step had such a phase. Any phase may be the longest."""
        await self.says("Took")
        await expect(self.phase(number, kind).first).to_be_visible()

    async def selects(self, number):
        await expect(self.details.get_by_role("heading", level=2)).to_contain_text(
            f"Step {number} "
        )
        for view in (self.graph, self.timeline):
            chosen = view.get_by_role("option", selected=True)
            await expect(chosen).to_have_id(await view.get_attribute("aria-activedescendant"))
            assert (await chosen.get_attribute("id")).endswith(f"-{number}")

    def block(self, label):
        return self.details.get_by_role("group", name=label, exact=True)

    def phase(self, number, kind):
        return self.page.locator(f"#row-{number} [data-phase={kind}]")

    def listed(self, label):
        return self.dialog.get_by_role("group", name=label)

    async def new_run(self):
        """Waits for the list of tools too, since that moves the dialog's buttons."""
        await self.click("New run")
        await expect(self.dialog.get_by_text("Tools: ")).to_be_attached()

    async def sign_in(self, token):
        await self.dialog.get_by_label("Token").fill(token)
        await self.press("Enter")

    async def click(self, name, within=None):
        await (within or self.page).get_by_role("button", name=name, exact=True).first.click()

    async def confirm(self, name):
        await expect(self.dialog.locator("[data-loading]")).to_have_count(0)
        await self.click(name, self.dialog)
        await expect(self.dialog).to_have_count(0)
