from tests.support.collector import collector as collector
