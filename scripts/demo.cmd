@echo off
rem Installs Delineo and opens the demo, on Windows.
call "%~dp0install.cmd" || exit /b 1
"%~dp0..\.venv\Scripts\delineo.exe" demo
