from tests.support.project import project as project
