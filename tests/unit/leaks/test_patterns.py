"""The ten patterns of CtxTainter's evaluation (section 4.4.1), each with a clean twin."""

from testkit.functions.leak_marks import check


def test_1_a_global():
    (finding,) = check("""
        last = 0
        def swap(data):
            global last
            old = last  # read
            last = data  # leak
            return old
        def handler(event):
            return swap(event["secret"])
    """)
    assert [(step.request, step.line.number, step.text) for step in finding.path] == [
        (1, 8, "event['secret'] comes in"),
        (1, 3, "passed to swap"),
        (1, 6, "written to the global last"),
        (2, 5, "read from the global last"),
        (2, 7, "returned"),
        (2, 9, "returned to the caller"),
    ]


def test_1_twin_writes_before_it_reads():
    check("""
        last = 0
        def swap(data):
            global last
            last = data
            return last
        def handler(event):
            return swap(event["secret"])
    """)


def test_2_a_time_stamp():
    check("""
        import time
        began = None
        def handler(event):
            global began
            if began is None:  # read
                began = time.monotonic()  # state
            return time.monotonic() - began  # read
    """)


def test_2_twin_takes_it_at_import():
    check("""
        import time
        began = time.monotonic()
        def handler(event):
            return time.monotonic() - began
    """)


BRANCH = """
    token = None
    def handler(event):
        global token
        if event["user"] == "ada":
            token = event["secret"]  {}
        {}
        return token  {}
"""


def test_3_a_conditional_assignment():
    check(BRANCH.format("# leak", "", "# read"))


def test_3_twin_assigns_in_both_branches():
    check(BRANCH.format("", "else: token = 'none'", ""))


def test_4_a_librarys_generator_and_a_class_attribute():
    check("""
        import random
        class Person:
            population = 100
            generator = random.Random(1)
            def __init__(self, name):
                self.name = name
                Person.population += 1  # state, read
        class Student(Person):
            def __init__(self, name):
                super().__init__(name)
                self.number = self.population + self.generator.randint(0, 9)  # state, read
        def handler(event):
            student = Student(event["user"])
            return [student.name, student.number]
    """)


def test_4_twin_makes_its_generator_for_each_request():
    check("""
        import random
        class Student:
            population = 100
            def __init__(self, name):
                self.name = name
                self.population += 1
                self.number = self.population + random.Random(1).randint(0, 9)
        def handler(event):
            student = Student(event["user"])
            return [student.name, student.number, random.random()]
    """)


def test_5_collections_of_primitives():
    check("""
        numbers, secrets, users = [], {}, set()
        def handler(event):
            numbers.append(event["n"])  # leak
            secrets[event["user"]] = event["secret"]  # leak
            users.add(event["user"])  # leak
            return [numbers[0], secrets["ada"], sorted(users)]  # read
    """)


def test_5_twin_reads_only_its_own_item():
    check("""
        numbers, secrets, users = [], {}, set()
        def handler(event):
            numbers.append(event["n"])
            secrets[event["user"]] = event["secret"]
            users.add(event["user"])
            return [numbers[-1], secrets[event["user"]], event["user"] in users]
    """)


OBJECTS = """
    class Order:
        def __init__(self, event):
            self.secret, self.kind = event["secret"], "order"
    orders = []
    def handler(event):
        orders.append(Order(event))  {}
        return orders[{}].{}
"""


def test_6_collections_of_objects():
    check(OBJECTS.format("# leak", 0, "secret"))


def test_6_another_field_is_state_and_no_leak():
    check(OBJECTS.format("# state", 0, "kind"))


def test_6_twin_reads_only_its_own_object():
    check(OBJECTS.format("", -1, "secret"))


NATIVE = """
    import binascii, hashlib, zlib
    kept = b""
    def handler(event):
        global kept
        old, kept = kept, zlib.compress(event["secret"].encode())  {}
        return binascii.hexlify(hashlib.sha256({}).digest())
"""


def test_7_through_native_code():
    check(NATIVE.format("# leak", "old"))


def test_7_twin():
    check(NATIVE.replace("old, kept = kept,", "kept =").format("", "kept"))


RECURSIVE = """
    def spell(text, letters={}):
        letters = [] if letters is None else letters
        if not text:
            return "".join(letters)
        letters.append(text[0])  {}
        return spell(text[1:], letters)
    def handler(event):
        return spell(event["secret"])
"""


def test_8_recursion():
    check(RECURSIVE.format("[]", "# leak"))


def test_8_twin():
    check(RECURSIVE.format("None", ""))


POLYMORPHIC = """
    class Echo:
        def answer(self, text):
            return text
    class Late(Echo):
        held = ""
        def answer(self, text):
            text, self.held = self.held, text  {}
            return super().answer(text)
    shared = Late()
    def handler(event):
        return [each.answer(event["secret"]) for each in (Echo(), {})]
"""


def test_9_polymorphism():
    check(POLYMORPHIC.format("# leak", "shared"))


def test_9_twin_has_an_object_of_its_own():
    check(POLYMORPHIC.format("", "Late()"))


NESTED = """
    class Outer:
        class Inner:
            def make(self):
                held = None
                def swap(text):
                    nonlocal held
                    text, held = held, text  {}
                    return text
                return swap
    shared = Outer.Inner().make()
    def handler(event):
        return {}(event["secret"])
"""


def test_10_nested_classes_and_functions():
    check(NESTED.format("# leak", "shared"))


def test_10_twin():
    check(NESTED.format("", "Outer.Inner().make()"))
