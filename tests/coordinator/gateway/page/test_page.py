"""The page at /, in Chromium."""

import json
import re
import shutil
import signal

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.e2e.harness import PATIENCE, wait_for
from tests.e2e.talker import ANSWER, CODE, MARKDOWN, REFRAIN, THOUGHT, talker_path
from tests.models import model_path
from tests.required import require

expect.set_options(timeout=1000 * PATIENCE)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    require(program, "chromium")
    only_loopback = ["--no-proxy-server", "--host-resolver-rules=MAP * ^NOTFOUND,EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=only_loopback)


@pytest.fixture
def page(browser):
    """It fails the test if a script throws, breaks the page's policy, or asks another host."""
    faults, urls = [], []
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        context.set_default_timeout(1000 * PATIENCE)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: urls.append(request.url))
        yield page
    assert faults == []
    assert [url for url in urls if not url.startswith("http://127.0.0.1:")] == []


@pytest.fixture(scope="module")
def talker(module_shoal):
    return talker_path(module_shoal.folder)


def serve_on_two_workers(shoal, model, *flags):
    workers = [shoal.worker(), shoal.worker()]
    addresses = ",".join(worker.address for worker in workers)
    return shoal.serve("-m", model, "--workers", addresses, *flags), workers


@pytest.fixture(scope="module")
def server(module_shoal, talker):
    return serve_on_two_workers(module_shoal, talker, "--split", "layers")[0]


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def last_reply(page):
    return page.get_by_role("article", name="Reply").last


def send(page, question):
    """Returns the body of the request."""
    page.get_by_role("textbox", name="Message").fill(question)
    with page.expect_request("**/v1/chat/completions") as sent:
        page.keyboard.press("Enter")
    return sent.value.post_data_json


def ask(page, question):
    send(page, question)
    expect(last_reply(page)).to_have_attribute("aria-busy", "false")
    return last_reply(page)


def saved(page):
    return page.evaluate("({...localStorage})")


def test_a_chat_with_a_reply_stopped_and_one_asked_again(page, server):
    page.goto(server.url)
    reply = ask(page, "Hi")
    expect(reply.locator(".markdown")).to_have_text(ANSWER)
    expect(reply.locator(".speed")).to_have_text(re.compile(r"6 tokens · [\d.,]+ tokens/s"))
    expect(reply.get_by_text(THOUGHT)).to_be_hidden()
    reply.get_by_text("Thinking").click()
    expect(reply.get_by_text(THOUGHT)).to_be_visible()

    assert send(page, "Sing forever")["messages"] == [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": ANSWER, "reasoning_content": THOUGHT},
        {"role": "user", "content": "Sing forever"},
    ]
    expect(reply).to_contain_text(REFRAIN * 3)
    button(page, "Stop").click()
    expect(reply.locator(".speed")).to_have_text("Stopped")
    expect(reply).to_contain_text("Tra" + REFRAIN)
    wait_for(lambda: server.metrics().get('shoal_requests_total{outcome="cancelled"}'), "the stop")

    button(page, "Settings").click()
    page.get_by_label("System prompt").fill("Be brief.")
    page.get_by_label("Temperature").fill("0")
    page.get_by_label("Most tokens").fill("3")
    button(page, "Done").click()
    with page.expect_request("**/v1/chat/completions") as sent:
        button(reply, "Regenerate").click()
    expect(reply.locator(".speed")).to_contain_text("Cut short")
    expect(page.locator(".markdown")).to_have_text([ANSWER, "Tra" + REFRAIN * 2])
    assert sent.value.post_data_json["messages"][0] == {"role": "system", "content": "Be brief."}
    assert sent.value.post_data_json["temperature"] == 0


def test_markdown_is_drawn_and_markup_is_text(page, server):
    page.goto(server.url)
    reply = ask(page, "Some markdown")
    for selector, texts in {
        "h3": ["Tides"],
        "p > strong": ["day"],
        "p > code": ["moon.py"],
        "a[href='https://almanac.invalid/tides']": ["the almanac"],
        "ol > li > p": ["Ebb", "Flow"],
        "ol ul em": ["slowly"],
        "td": ["Oslo", "0.3"],
    }.items():
        expect(reply.locator(selector)).to_have_text(texts)
    for name, text in {"Copy code": CODE, "Copy reply": MARKDOWN}.items():
        button(reply, name).click()
        assert page.evaluate("navigator.clipboard.readText()") == text

    reply = ask(page, "Some <i>markup</i>")
    expect(reply).to_contain_text("<script>document.title = 'ran'</script> <img src=x onerror=")
    expect(reply).to_contain_text("[here](javascript:")
    expect(page.locator("#thread :is(script, img, i, a[href^=javascript])")).to_have_count(0)
    assert page.title() == "Shoal"


def test_conversations_last_and_what_cannot_be_read_is_kept(page, server):
    page.goto(server.url)
    turn = {"question": "Kept?", "reasoning": "", "answer": "Yes."}
    old = {"version": 1, "data": {"id": "old", "updated": 1, "turns": [turn]}}
    unreadable = {"shoal.chat.new": json.dumps({**old, "version": 2}), "shoal.chat.cut": '{"ver'}
    records = {"shoal.chat.old": json.dumps(old), **unreadable}
    page.evaluate("(records) => void Object.assign(localStorage, records)", records)
    ask(page, "Hi")
    page.reload()
    expect(last_reply(page)).to_contain_text(ANSWER)
    expect(page.get_by_role("alert")).to_contain_text("from a newer Shoal")
    titles = page.locator("#conversations .title")
    expect(titles).to_have_text(["Hi", "Kept?"])
    titles.last.click()
    expect(last_reply(page)).to_contain_text("Yes.")

    button(page, "Delete “Kept?”").click()
    expect(titles).to_have_text(["Hi"])
    button(page, "Undo").click()
    expect(titles).to_have_text(["Kept?", "Hi"])
    assert unreadable.items() <= saved(page).items()


def test_it_fits_a_phone(page, server):
    page.set_viewport_size({"width": 340, "height": 640})
    page.goto(server.url)
    ask(page, "Some markdown")
    too_wide = "(all) => all.filter((each) => each.scrollWidth > innerWidth).map((each) => each.id)"
    assert page.locator("html, main, #scroller").evaluate_all(too_wide) == []
    button(page, "Conversations").click()
    button(page, "New chat").click()
    expect(button(page, "New chat")).to_be_hidden()
    page.get_by_role("link", name="Cluster", exact=True).click()
    expect(page.locator(".worker")).to_have_count(2)
    assert page.locator("html, main").evaluate_all(too_wide) == []


def test_a_worker_dies_and_returns(page, shoal, talker):
    server, workers = serve_on_two_workers(shoal, talker, "--split", "layers")
    page.goto(f"{server.url}/#cluster")
    cards = [page.get_by_role("article", name=worker.address, exact=True) for worker in workers]
    stages = page.locator(".stages b")
    expect(stages).to_have_text([worker.address for worker in workers])
    for card in cards:
        expect(card).to_contain_text(re.compile(r"layer.*Ready.*Busy.*Memory.*Weights"))

    workers[1].stop(signal.SIGKILL)
    expect(cards[1].locator(".badge")).to_have_text("Lost")
    expect(page.get_by_role("status")).to_have_attribute("data-tone", "bad")
    expect(page.get_by_role("alert")).to_contain_text(workers[1].address)

    shoal.worker("--listen", workers[1].address)
    expect(cards[1].locator(".badge")).to_have_text("Ready")
    expect(page.get_by_role("status")).to_have_text("Ready")
    expect(page.get_by_role("alert")).to_be_empty()
    page.get_by_role("link", name="Chat", exact=True).click()
    expect(ask(page, "Hi")).to_contain_text(ANSWER)

    server.stop()
    expect(page.get_by_role("status")).to_have_text("Offline")
    button(last_reply(page), "Regenerate").click()
    expect(last_reply(page)).to_contain_text(re.compile(f"{ANSWER}.*does not answer"))
    assert ANSWER in "".join(saved(page).values())


def test_a_key_opens_the_page_which_shows_the_experts_at_work(page, shoal):
    flags = ["--split", "experts", "--api-key", "red", "-c", 256]
    server, _ = serve_on_two_workers(shoal, model_path("tiny-qwen35moe"), *flags)
    page.goto(f"{server.url}/#cluster")
    button(page, "Enter the key").click()
    page.keyboard.type("red")
    button(page, "Done").click()
    expect(page.get_by_role("status")).to_have_text("Ready")
    assert "red" not in "".join(saved(page).values())

    key = {"X-Api-Key": "red"}
    server.post("/v1/completions", {"prompt": [65] * 9, "max_tokens": 8, "ignore_eos": True}, key)
    expect(page.get_by_role("region", name="Generation")).to_contain_text(re.compile(r"\.\d tok"))
    for card in page.locator(".worker").all():
        expect(card).to_contain_text(re.compile(r"Expert load[1-9]\d?%"))
    for worker in 0, 1:
        expect(page.locator(f".experts path[style*='worker-{worker}']").nth(1)).to_be_visible()
    cluster = server.get("/cluster", key).json
    assert (cluster["prompt_tokens"], cluster["generated_tokens"]) == (9, 8)
    assert [*map(len, cluster["expert_picks"])] == [cluster["experts_per_layer"]] * cluster[
        "layers"
    ]


def test_one_of_several_keys_sees_the_plan_and_no_usage(page, shoal):
    flags = ["--split", "experts", "--api-key", "red,blue", "-c", 256]
    server, _ = serve_on_two_workers(shoal, model_path("tiny-qwen35moe"), *flags)
    page.goto(f"{server.url}/#cluster")
    button(page, "Enter the key").click()
    page.keyboard.type("red")
    button(page, "Done").click()
    expect(page.locator("#plots")).to_contain_text("--monitor-key")
    expect(page.locator(".worker")).to_have_count(2)
    expect(page.locator("#cluster-view")).not_to_contain_text(re.compile("NaN|undefined|Busy"))


def test_partners_share_each_layer_in_the_picture(page, shoal):
    flags = ["--split", "tensor", "-c", 256]
    server, workers = serve_on_two_workers(shoal, model_path("tiny-qwen35moe"), *flags)
    page.goto(f"{server.url}/#cluster")
    expect(page.locator(".stages b")).to_have_text(" + ".join(each.address for each in workers))
    expect(page.locator(".layers > div").first.locator("i")).to_have_count(2)
    expect(page.locator(".worker").last).to_contain_text("part of layers 0")

    page.get_by_role("link", name="Chat", exact=True).click()
    addresses = page.locator("#glance b")
    expect(addresses).to_have_text([each.address for each in workers])
    cut_off = "(all) => all.filter((each) => each.scrollWidth > each.clientWidth).length"
    assert addresses.evaluate_all(cut_off) == 0


def test_only_a_browser_gets_the_page_and_only_if_there_is_one(shoal, server, talker):
    browser = {"Accept": "text/html,*/*"}
    assert "default-src 'none'" in server.get("/", browser).headers["Content-Security-Policy"]
    assert "routes" in server.get("/").json
    assert server.get("/page/absent.js").status == 404
    plain = shoal.serve("-m", talker, "-c", 64, "--no-webui")
    assert "routes" in plain.get("/", browser).json
    assert plain.get("/page/main.js").status == 404


def test_the_menu_chooses_among_several_models(shoal, page, talker):
    server = shoal.serve("-m", model_path("tiny-llama"), "-m", talker)
    server.post("/models/unload", {"model": "talker"})
    page.goto(server.url)
    menu = page.get_by_role("combobox", name="Model")
    expect(menu.get_by_role("option")).to_have_text(["tiny-llama · loaded", "talker · unloaded"])
    menu.select_option("talker")
    expect(page.locator("#health")).to_have_text("Not loaded")

    page.reload()
    expect(menu).to_have_value("talker")
    page.get_by_role("textbox", name="Message").fill("Hi")
    page.keyboard.press("Enter")
    expect(page.locator("#thread")).to_contain_text(ANSWER)
    expect(page.locator("#health")).to_have_text("Ready")
